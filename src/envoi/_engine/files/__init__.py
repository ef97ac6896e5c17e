"""Large files, as tasks use them. `_files/catalog.py` describes how they are stored.

A task has only a file's address. That is signed anew in every answer and notification, by replacing it in the encoded
JSON, and only for the caller whose file it is. So knowing a file's id is of no use to anyone else.

A file stays for as long as it has a hold. An upload has one until a message names it, and the message's task has one
from then on. A file that a handler saves has one from the start, and `keeping` adds one for any other that it
names. `sweeping` confirms the holds of a task that has come to rest if the task names the file, and releases all
the others in time.
"""
