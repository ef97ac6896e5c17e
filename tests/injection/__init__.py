"""A fault at every call to the store in turn, under a simulated clock. See docs/faults.md."""
