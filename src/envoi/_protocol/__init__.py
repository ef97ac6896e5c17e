"""The A2A 1.0 data model, its errors and the task state machine. No I/O."""
