-- Format 2. A released file never changes. It only adds to format 1, whose replicas may still be running.
-- The functions that this version calls are made from the shared statements when the store is opened.

ALTER TABLE envoi.tasks
    ADD COLUMN wake_at bigint,
    ADD COLUMN queue_key text COLLATE "C",
    ADD COLUMN queue_place bigint,
    ADD COLUMN inputs integer NOT NULL DEFAULT 0,
    ADD COLUMN is_closing boolean NOT NULL DEFAULT false,
    ADD COLUMN skill text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN queued_at bigint,  -- When it last entered the queue without a new status.
    ADD COLUMN write_number bigint;  -- With `writer`, it lets a process know a repeat of its own write.
ALTER TABLE envoi.webhooks ADD COLUMN error bytea, ADD COLUMN failed_at bigint, ADD COLUMN lost_after bigint;
ALTER TABLE envoi.aliases ADD COLUMN name bytea;  -- Another kind of store needs it, if the task is copied there.

-- Every namespace that has been served, so that an operator's typo is not taken for an agent without tasks.
-- `root` is the namespace itself or, for an agent that a handler calls, that of the agent that is served.
CREATE TABLE envoi.namespaces (name text COLLATE "C" PRIMARY KEY, root text NOT NULL);
INSERT INTO envoi.namespaces SELECT DISTINCT namespace, namespace FROM envoi.tasks;

DROP INDEX envoi.tasks_by_context;
CREATE INDEX tasks_by_context ON envoi.tasks (context_id, created);
CREATE INDEX tasks_queued ON envoi.tasks (namespace, caller, updated, id) WHERE holder = '' AND wake_at IS NULL;
CREATE INDEX tasks_sleeping ON envoi.tasks (namespace, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX tasks_by_queue_key ON envoi.tasks (namespace, queue_key, queue_place)
WHERE queue_key IS NOT NULL AND holder IS NOT NULL;
CREATE INDEX webhooks_held ON envoi.webhooks (namespace, holder) WHERE holder IS NOT NULL;

-- These are for operators' searches. The first leaves out the tasks that are running or have completed, so a task that
-- goes well never touches it.
CREATE INDEX tasks_by_state ON envoi.tasks (namespace, state, updated, id)
WHERE holder = '' OR (holder IS NULL AND state <> 'TASK_STATE_COMPLETED');
CREATE INDEX tasks_by_skill ON envoi.tasks (namespace, skill, state, updated, id) WHERE skill <> '';
CREATE INDEX webhooks_in_trouble ON envoi.webhooks (namespace, task_id)
WHERE failing_since IS NOT NULL OR lost_after IS NOT NULL;
CREATE INDEX tasks_hidden ON envoi.tasks (namespace, caller, updated, id) WHERE hidden;

-- The entries of a task's record other than events. `seq` is the event that one follows.
-- Sequences commit out of order, but entries are added under their task's lock, so those of one task do not.
CREATE TABLE envoi.entries (
    task_id text COLLATE "C",
    kind text,
    position bigint GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL,
    seq bigint NOT NULL,
    time bigint NOT NULL,
    body bytea NOT NULL,
    input integer NOT NULL DEFAULT 0,
    PRIMARY KEY (task_id, kind, position)
);
CREATE INDEX entries_by_reference ON envoi.entries (name) WHERE kind = 'error';

-- The Task in the middle of a long turn. It counts only while it is newer than the task's snapshot.
CREATE TABLE envoi.interim_snapshots (task_id text COLLATE "C" PRIMARY KEY, seq bigint NOT NULL, body bytea NOT NULL);

CREATE FUNCTION envoi.tasks_deleted() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    ids text[] := ARRAY(SELECT id FROM deleted);
BEGIN
    DELETE FROM envoi.interim_snapshots WHERE task_id = ANY (ids);
    DELETE FROM envoi.events WHERE task_id = ANY (ids);
    DELETE FROM envoi.entries WHERE task_id = ANY (ids);
    DELETE FROM envoi.keys WHERE task_id = ANY (ids);
    DELETE FROM envoi.aliases WHERE task_id = ANY (ids);
    DELETE FROM envoi.webhooks WHERE task_id = ANY (ids);
    RETURN NULL;
END $$;
CREATE TRIGGER tasks_deleted AFTER DELETE ON envoi.tasks REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION envoi.tasks_deleted();
