"""Mixed traffic against servers that are being killed, paused and cut off from their database. See docs/faults.md."""
