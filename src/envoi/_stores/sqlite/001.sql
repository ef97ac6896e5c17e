-- Format 1. A released file never changes, not even in its spaces, since SQLite stores the text of each statement.

    -- One small row per task: every commit of a running task rewrites it.
    CREATE TABLE tasks (
        id TEXT NOT NULL UNIQUE,
        caller TEXT NOT NULL,
        tenant TEXT NOT NULL,
        context_id TEXT NOT NULL,
        created INTEGER NOT NULL,
        updated INTEGER NOT NULL,
        state TEXT NOT NULL,
        seq INTEGER NOT NULL,
        turn INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        holder TEXT,
        hidden INTEGER NOT NULL,
        namespace TEXT NOT NULL,
        log_until INTEGER  -- set while a resting task's log is kept for readers
    ) STRICT;
    CREATE INDEX tasks_by_owner ON tasks (namespace, caller, tenant, updated, id, state, hidden);
    CREATE INDEX tasks_by_context ON tasks (context_id);
    CREATE INDEX tasks_at_rest ON tasks (namespace, updated) WHERE holder IS NULL;
    CREATE INDEX tasks_held ON tasks (namespace, holder) WHERE holder IS NOT NULL;
    CREATE INDEX tasks_with_log ON tasks (log_until) WHERE log_until IS NOT NULL;

    -- The Task after event `seq`, as ProtoJSON.
    CREATE TABLE snapshots (task_id TEXT PRIMARY KEY, seq INTEGER NOT NULL, body BLOB NOT NULL) STRICT;

    -- The engine's state for an unfinished task. Apart from the snapshot, so that a checkpoint stays cheap.
    CREATE TABLE work (task_id TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;

    -- A row is the events of one write, one to a line, and `seq` numbers the last.
    -- Other processes watch `position`, so it must never be used twice.
    CREATE TABLE events (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        task_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (task_id, seq)
    ) STRICT;

    CREATE TABLE keys (
        namespace TEXT NOT NULL,
        digest TEXT NOT NULL,
        content TEXT NOT NULL,
        task_id TEXT NOT NULL,
        turn INTEGER NOT NULL,
        expires INTEGER NOT NULL,
        keeps_task INTEGER NOT NULL,
        UNIQUE (namespace, digest)
    ) STRICT;
    CREATE INDEX keys_by_task ON keys (task_id);
    CREATE INDEX keys_by_expiry ON keys (expires);

    -- Ids that A2A 0.1 callers chose, each with the newest task begun under it.
    CREATE TABLE aliases (
        namespace TEXT NOT NULL,
        caller TEXT NOT NULL,
        tenant TEXT NOT NULL,
        name TEXT NOT NULL,
        task_id TEXT NOT NULL UNIQUE,
        UNIQUE (namespace, caller, tenant, name)
    ) STRICT;

    CREATE TABLE webhooks (
        task_id TEXT NOT NULL,
        id TEXT NOT NULL,
        config BLOB NOT NULL,
        version TEXT NOT NULL,
        cursor INTEGER NOT NULL,
        until INTEGER NOT NULL,
        due INTEGER,
        failing_since INTEGER,
        holder TEXT,
        namespace TEXT NOT NULL,
        UNIQUE (task_id, id)
    ) STRICT;
    CREATE INDEX webhooks_due ON webhooks (namespace, due) WHERE due IS NOT NULL;

    CREATE TABLE leases (holder TEXT PRIMARY KEY, expires INTEGER NOT NULL) STRICT;
