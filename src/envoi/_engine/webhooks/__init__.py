"""Push notifications: their configs, where they may go, and their delivery."""
