"""Tasks in a store of the user's choice, which keeps whole records."""
