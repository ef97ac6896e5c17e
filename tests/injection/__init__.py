"""A fault at every call to the store in turn, under a simulated clock. See docs/reference/faults.md."""
