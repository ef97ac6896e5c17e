"""The `envoi` command."""
