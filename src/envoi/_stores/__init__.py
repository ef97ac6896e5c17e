"""Where tasks are kept. A store keeps bytes and guards writes, and leaves the meaning of those bytes to the engine.

Read the contract first:

- `records.py`: what is kept (a `Head`, events, entries, snapshots), and the `Write` that changes it.
- `base.py`: `Store`, which is all that the engine asks. `Store.commit` is where a send becomes safe.
- `maintenance.py`: `Maintenance`, which is what only operators ask.
- `work.py`: the engine's own state for a task, which is stored beside it.

There are two implementations, and `urls.py` picks one for the `store` setting:

- `memory.py`, for one process. `rows.py` has its rules, as functions from one row to the next, `table.py` its indexes,
  and `memory_maintenance.py` its `Maintenance`. `custom/` extends it to save each row through a user's `TaskStore`.
  Neither has leases: whoever opens the store takes over all that was held before.
- `sql/`, for any number of processes. It has the same rules as named statements, and the leases by which processes find
  each other dead. `sqlite/` and `postgres/` are its dialects.

`deadline.py` is the time limit on each call to a database or a user's store.

**Adding a store.** Take the first of these that will do:

1. For one process, write a `TaskStore`. It has four methods and needs no change to Envoi. See `custom/`.
2. For another SQL database, write a `Dialect`. See `sql/`.
3. For anything else, implement `Store` and `Maintenance` in a package here, and give it a URL in `urls.store_for`.

The first must pass `envoi.check_task_store`. The other two must pass `tests/stores/test_contract.py`, and then the
tests that run on every store, such as `tests/behaviour`. For that, add a fixture with the store's URL to
`tests/conftest.py`. Name it in the contract's fixture `setting`, and in those of `store`, `durable` and `shared` that
apply.
"""
