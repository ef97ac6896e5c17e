"""Mixed traffic against servers that are being killed, paused and cut off from their database.

docs/reference/faults.md describes it.
"""
