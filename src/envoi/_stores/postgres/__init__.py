"""PostgreSQL as a dialect of `sql/`, through asyncpg. Each call is one statement, so a paused process holds no lock.

- `dialect.py`: the `Dialect`, and the heartbeat's own session, whose advisory lock shows that this process exists.
- `connections.py`: reading the URL, and a pool that drops all its connections after a failover.
- `schema.py`: applying the numbered `.sql` migrations beside running replicas. A released one never changes.
- `translation.py`: the shared statements as asyncpg takes them. A procedure becomes a PL/pgSQL function. `queries.sql`
  has what the shared statements leave open.
- `notifications.py`: telling other replicas of commits, with LISTEN and NOTIFY. That is only a hint, since they poll
  too.
"""
