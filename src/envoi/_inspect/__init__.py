"""Looking at an agent from outside: its traffic, and the defects of its card and its behaviour."""
