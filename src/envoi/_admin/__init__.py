"""What operators do with a store: find, explain, retry, erase and move tasks. It runs no handler and holds no task.

- `admin.py` has the public class. Start there.
- `family.py` has the namespaces of an agent and of the agents that it calls, each with an open store.
- `filters.py` turns an operator's filter into a store's criteria.
- `story.py` tells a task's story, with `timeline.py` for its order and `children.py` for the tasks that it has called.
- `retrying.py` makes a retry, with `rewinding.py` for what that keeps of the old task.
- `erasing.py` and `copying.py` are the rest of the verbs, and `files.py` has the stored files that the verbs touch.
"""
