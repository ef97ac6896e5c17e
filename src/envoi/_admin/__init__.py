"""What operators do with a store: find, explain, retry, erase and move tasks. It runs no handler and holds no task.

admin.py      The public class. Start here.
family.py     The namespaces of an agent and of the agents that it calls, each with an open store.
filters.py    From an operator's filter to a store's criteria.
story.py      A task's story, with `timeline.py` for the order of what has happened.
children.py   The tasks that a task has called.
retrying.py   Making a retry, with `rewinding.py` for what it keeps of the old task.
erasing.py, copying.py, files.py   The rest of the verbs, and the stored files that they touch.
"""
