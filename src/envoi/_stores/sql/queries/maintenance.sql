-- The statements by which operators change and move tasks.

-- name: rewind_webhooks
-- A round that is under way loses its hold, so that its end does not undo this.
UPDATE envoi.webhooks
SET cursor = coalesce(lost_after, cursor), due = envoi.clock(), holder = NULL, failing_since = NULL, lost_after = NULL
WHERE task_id = :id AND {is_in_trouble}

-- name: erase_tasks
-- A trigger deletes all that belongs to them. They are locked in the order in which a commit locks them.
DELETE FROM envoi.tasks WHERE id IN (SELECT id FROM envoi.tasks WHERE id = ANY (:ids) ORDER BY id FOR UPDATE)

-- name: export_sizes
SELECT id, coalesce(length(snapshot), 0) + coalesce(length(work), 0)
    + (SELECT coalesce(sum(length(body)), 0) FROM envoi.events WHERE task_id = task.id)
    + (SELECT coalesce(sum(length(body)), 0) FROM envoi.entries WHERE task_id = task.id)
FROM {tasks_with_content} task WHERE id = ANY (:ids)

-- name: export_tasks
SELECT {head_columns}, snapshot, snapshot_seq, work, queue_place FROM {tasks_with_content} WHERE id = ANY (:ids)

-- name: export_interim_snapshots
SELECT task_id, seq, body FROM envoi.interim_snapshots WHERE task_id = ANY (:ids)

-- name: export_events
SELECT task_id, seq, body FROM envoi.events WHERE task_id = ANY (:ids) ORDER BY task_id, seq

-- name: export_entries
SELECT task_id, kind, name, seq, time, body, input FROM envoi.entries WHERE task_id = ANY (:ids) ORDER BY position

-- name: export_keys
SELECT digest, content, task_id, turn, expires, keeps_task FROM envoi.keys WHERE task_id = ANY (:ids) ORDER BY expires

-- name: export_aliases
SELECT task_id, name FROM envoi.aliases WHERE task_id = ANY (:ids)

-- name: export_webhooks
SELECT {webhook_columns} FROM envoi.webhooks WHERE task_id = ANY (:ids)

-- name: import_start
-- A task's events and entries may be too many for one transaction. They go in before its row, without which nothing
-- reads them. This clears the place of an older copy, or of one that was cut short.
PROCEDURE (id text)
IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = :id) THEN
    DELETE FROM envoi.tasks WHERE id = :id;
END IF;
DELETE FROM envoi.events WHERE task_id = :id;
DELETE FROM envoi.entries WHERE task_id = :id;

-- name: import_events
PROCEDURE (id text, seq bigint, body bytea)
INSERT INTO envoi.events (task_id, seq, body) VALUES (:id, :seq, :body);

-- name: import_entries
PROCEDURE (id text, kind text, name text, seq bigint, time bigint, body bytea, input integer)
INSERT INTO envoi.entries (task_id, kind, name, seq, time, body, input)
VALUES (:id, :kind, :name, :seq, :time, :body, :input);

-- name: import_keys
PROCEDURE (
    namespace text, id text, turn integer, key_digest text, key_content text, key_expires bigint, key_keeps_task boolean
)
{save_key}

-- name: import_tasks
-- A task has a row for each of its webhooks, or one if it has none. Only the first has a snapshot.
PROCEDURE (
    namespace text, log_grace bigint,
    id text, caller bytea, tenant bytea, context_id bytea, created bigint, updated bigint, state text,
    seq bigint, turn integer, epoch integer, holder text, hidden boolean, wake_at bigint, queue_key text, inputs integer,
    is_closing boolean, skill text, queue_place bigint, snapshot_seq bigint, snapshot bytea, work bytea,
    interim_seq bigint, interim bytea, alias_name bytea, alias_digest text,
    webhook_id bytea, webhook_config bytea, webhook_version text, cursor bigint, until bigint, due bigint,
    failing_since bigint, error bytea, failed_at bigint, lost_after bigint
)
IF :snapshot IS NOT NULL THEN
    INSERT INTO envoi.tasks (
        id, namespace, caller, tenant, context_id, created, updated, state, seq, turn, epoch, holder, hidden,
        wake_at, queue_key, queue_place, inputs, is_closing, skill, queued_at, log_until {content_columns}
    ) VALUES (
        :id, :namespace, :caller, :tenant, :context_id, :created, :updated, :state, :seq, :turn, :epoch, :holder, :hidden,
        :wake_at, :queue_key, :queue_place, :inputs, :is_closing, :skill, CASE WHEN :holder = '' THEN envoi.clock() END,
        envoi.clock() + :log_grace {content_values}
    );
END IF;
{add_content}
IF :interim IS NOT NULL THEN
    INSERT INTO envoi.interim_snapshots (task_id, seq, body) VALUES (:id, :interim_seq, :interim);
END IF;
IF :alias_name IS NOT NULL THEN
    {save_alias};
END IF;
IF :webhook_id IS NOT NULL THEN
    INSERT INTO envoi.webhooks (
        namespace, task_id, id, config, version, cursor, until, due, failing_since, error, failed_at, lost_after
    ) VALUES (
        :namespace, :id, :webhook_id, :webhook_config, :webhook_version, :cursor, :until, :due,
        :failing_since, :error, :failed_at, :lost_after
    );
END IF;
