"""Keeping large files in a folder or an object store, and moving their bytes in constant memory. It knows no tasks."""
