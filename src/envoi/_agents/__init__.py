"""What authors write against: Agent, Context, TaskUpdater, and the adapters for functions."""
