"""Who is calling, and keeping secrets. What needs cryptography needs the `auth` extra."""
