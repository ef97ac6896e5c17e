"""A store in a SQL database that several processes share. What differs between databases is left to a `Dialect`.

Read it in this order:

- `store.py`: `SQLStore`, most of whose methods run one named statement.
- `queries/`: those statements, which are the rules themselves. `statements.py` describes their language, and
  `columns.py` converts their arguments and rows.
- `dialect.py`: what is needed of a database. `database.py` wraps that with the namespace and a time limit.
- `heartbeat.py` and `leases.py`: keeping our own lease, and judging those of others.
- `retention.py`: dropping old logs and tasks.
- `maintenance.py`, with `searching.py` and `transfer.py`: what operators ask.

**A commit.** `SQLStore.commit` passes the writes of many tasks to the procedure `commit_writes` in
`queries/writing.sql`, which checks each write's guards and applies it, all in one transaction. A commit that has only
chunks, or only steps, has a shorter procedure beside that one.

**A lease.** Each process has a name, which it writes into the tasks that it holds, and a row in the table `leases`,
which its `Heartbeat` renews five times a lease. Every process also keeps calling `SQLStore.requeue`. When a lease has
run out, `Leases` decides there whether its holder is dead or only held up. The webhooks of a dead one are freed, and
the statement `requeue_tasks` in `queries/queue.sql` puts its tasks into the queue with a higher epoch. From then on the
guard refuses whatever the old holder still writes. `_engine/__init__.py` tells the rest.

**Adding a dialect.** Make a package beside `sqlite/` and `postgres/`, with:

- a class that implements `Dialect`, and a branch in `urls.store_for` that gives it to `SQLStore`;
- numbered migrations that make the same tables, and the code that applies them;
- a `queries.sql` with the names that the shared statements leave open, as the other two have;
- a translation of what `statements.load` returns into the database's own language, with its procedures.

It must pass `tests/stores/test_contract.py`, and the tests that take the fixtures `store`, `durable` and `shared`.
`_stores/__init__.py` says how to add it to those.
"""
