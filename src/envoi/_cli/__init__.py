"""The `envoi` command.

`main.py` is the entry point. The commands are in `admin.py`, `card.py`, `check.py`, `console.py`, `mcp.py`, `send.py`,
`serve.py` and `task.py`, and the other modules have what they share. click shows a command's docstring as its help.

Results go to standard output and everything else to standard error, so that a command works in a pipe. Libraries that
are slow to load, such as rich and Starlette, are imported only where they are used, to keep the command quick to start.
"""
