"""SQLite as a dialect of `sql/`: one file in write-ahead log mode, which the processes of one machine can share.

- `dialect.py`: the `Dialect`. One thread writes and another reads, each a `Worker` from `worker.py`. A process learns
  of the others' commits by watching the file's version.
- `schema.py`: checking the file, and applying the numbered `.sql` migrations. A released one never changes.
- `translation.py`: the shared statements in SQLite's language. A procedure becomes a view with a trigger, so a whole
  commit is one statement. `queries.sql` has what the shared statements leave open.
- `locks.py`: file locks that a handler cannot drop by accident, one of which shows that this process exists.
"""
