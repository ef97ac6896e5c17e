"""Webhooks, which the protocol calls push notifications: their configs, and their delivery.

No notification is ever queued. A webhook is a position in its task's log (`Webhook` in `_stores/records.py`), and the
commit that adds an event makes it due. Any process may then claim it for a *round*: it posts the events up to the
round's end, and saves the new position. A round that is cut off is repeated, so delivery is at least once.

Read the modules in this order:

- `configs.py`: the operations that create, get, list and delete a config, and what a config must satisfy.
- `delivery.py`: claiming webhooks, running their rounds, and backing off from a receiver that fails.
- `outbox.py`: from a stretch of the log to the bodies that are posted.
- `receivers.py`: how many posts a URL or a host may have at a time, so that a dead one holds up no other.
- `poster.py`: one POST. `_engine/network.py` and `_engine/targets.py` keep it away from private addresses.
"""
