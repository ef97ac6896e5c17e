"""Tasks in a store of the user's choice, which keeps whole records and serves one process.

- `protocol.py`: `TaskStore`, the four methods that a user writes, and `check_task_store`, which tests them.
- `record.py`: `TaskRecord`, which is what those methods are given, and its JSON.
- `files.py`: `FileStore`, the TaskStore that comes with Envoi. It is the one to read as an example.
- `adapter.py`: `TaskStoreAdapter`, which makes a `Store` of any TaskStore. It is a `MemoryStore`, and so has the same
  rules, but it saves each row before that is shown. A send is committed when the user's `save` returns.

There are no leases. When the store is opened it lists every record, and queues the tasks that were running, which the
engine then recovers as after any crash.

`tests/test_task_stores.py` tests this package, and `tests/stores/test_contract.py` holds the adapter to the contract.
"""
