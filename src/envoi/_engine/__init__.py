"""The protocol's operations and the life of a task, on any store. Knows no HTTP server."""
