-- Format 2. A released file never changes. It only adds to format 1, whose processes may still be running.

ALTER TABLE tasks ADD COLUMN wake_at INTEGER;
ALTER TABLE tasks ADD COLUMN queue_key TEXT;
ALTER TABLE tasks ADD COLUMN queue_place INTEGER;
ALTER TABLE tasks ADD COLUMN inputs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN is_closing INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN skill TEXT NOT NULL DEFAULT '';
-- When it last entered the queue without a new status.
ALTER TABLE tasks ADD COLUMN queued_at INTEGER;
-- These three say which process made a write, so that it knows a repeat of its own.
ALTER TABLE tasks ADD COLUMN writer TEXT;
ALTER TABLE tasks ADD COLUMN write_number INTEGER;
ALTER TABLE events ADD COLUMN writer TEXT;
ALTER TABLE webhooks ADD COLUMN error TEXT;
ALTER TABLE webhooks ADD COLUMN failed_at INTEGER;
ALTER TABLE webhooks ADD COLUMN lost_after INTEGER;

-- Every namespace that has been served, so that an operator's typo is not taken for an agent without tasks.
-- `root` is the namespace itself or, for an agent that a handler calls, that of the agent that is served.
CREATE TABLE namespaces (name TEXT PRIMARY KEY, root TEXT NOT NULL) STRICT;
INSERT INTO namespaces SELECT DISTINCT namespace, namespace FROM tasks;

DROP INDEX tasks_by_context;
CREATE INDEX tasks_by_context ON tasks (context_id, created);
CREATE INDEX tasks_queued ON tasks (namespace, caller, updated, id) WHERE holder = '' AND wake_at IS NULL;
CREATE INDEX tasks_sleeping ON tasks (namespace, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX tasks_by_queue_key ON tasks (namespace, queue_key, queue_place)
WHERE queue_key IS NOT NULL AND holder IS NOT NULL;
CREATE INDEX webhooks_held ON webhooks (namespace, holder) WHERE holder IS NOT NULL;

-- These are for operators' searches. The first leaves out the tasks that are running or have completed, so a task that
-- goes well never touches it.
CREATE INDEX tasks_by_state ON tasks (namespace, state, updated, id)
WHERE holder = '' OR (holder IS NULL AND state <> 'TASK_STATE_COMPLETED');
CREATE INDEX tasks_by_skill ON tasks (namespace, skill, state, updated, id) WHERE skill <> '';
CREATE INDEX webhooks_in_trouble ON webhooks (namespace, task_id)
WHERE failing_since IS NOT NULL OR lost_after IS NOT NULL;

-- The entries of a task's record other than events. `seq` is the event that one follows.
CREATE TABLE entries (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    body BLOB NOT NULL,
    input INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX entries_by_task ON entries (task_id, kind);
CREATE INDEX entries_by_reference ON entries (name) WHERE kind = 'error';

-- The Task in the middle of a long turn. It counts only while it is newer than the task's snapshot.
CREATE TABLE interim_snapshots (task_id TEXT PRIMARY KEY, seq INTEGER NOT NULL, body BLOB NOT NULL) STRICT;

CREATE TRIGGER task_deleted AFTER DELETE ON tasks BEGIN
    DELETE FROM snapshots WHERE task_id = old.id;
    DELETE FROM interim_snapshots WHERE task_id = old.id;
    DELETE FROM work WHERE task_id = old.id;
    DELETE FROM events WHERE task_id = old.id;
    DELETE FROM entries WHERE task_id = old.id;
    DELETE FROM keys WHERE task_id = old.id;
    DELETE FROM aliases WHERE task_id = old.id;
    DELETE FROM webhooks WHERE task_id = old.id;
END;
