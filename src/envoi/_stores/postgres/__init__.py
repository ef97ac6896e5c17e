"""Tasks in PostgreSQL, shared by replicas on any number of machines. It needs the `postgres` extra."""
