-- The statements on webhooks.

-- name: webhook_columns
-- In the order of the fields of `Webhook`.
task_id, id, config, version, cursor, until, due, failing_since, holder, error, failed_at, lost_after

-- name: webhooks
SELECT {webhook_columns} FROM envoi.webhooks WHERE task_id = :id ORDER BY id

-- name: refuse_unless_room_for_webhook
IF (SELECT count(*) FROM envoi.webhooks WHERE task_id = :id AND id <> :webhook_id) >= :max_webhooks THEN
    RETURN 'refused';
END IF;

-- name: or_replace_webhook
-- One that is replaced keeps its place, and is tried at once if it was waiting for another try.
ON CONFLICT (task_id, id) DO UPDATE SET config = excluded.config, version = excluded.version, failing_since = NULL,
    due = CASE WHEN webhooks.due IS NOT NULL THEN envoi.clock() END

-- name: put_webhook
-- The lock on the task keeps out a rival for the last place, and a commit that would not see the new webhook.
PROCEDURE (namespace text, max_webhooks integer, id text, webhook_id bytea, config bytea, version text)
IF NOT EXISTS (SELECT 1 FROM envoi.tasks WHERE id = :id AND namespace = :namespace FOR NO KEY UPDATE) THEN
    RETURN 'refused';
END IF;
{refuse_unless_room_for_webhook}
INSERT INTO envoi.webhooks (namespace, task_id, id, config, version, cursor, until)
SELECT namespace, id, :webhook_id, :config, :version, seq, 0 FROM envoi.tasks WHERE id = :id
{or_replace_webhook};

-- name: delete_webhook
DELETE FROM envoi.webhooks WHERE task_id = :id AND id = :webhook_id

-- name: webhook_backlog
SELECT count(*) FROM envoi.webhooks WHERE namespace = :namespace AND due IS NOT NULL

-- name: webhooks_due
envoi.webhooks /* INDEXED BY webhooks_due */ WHERE namespace = :namespace AND due <= envoi.clock() AND holder IS NULL

-- name: any_webhook_due
SELECT 1 FROM {webhooks_due} LIMIT 1

-- name: claim_webhooks
-- A round that was not finished keeps its end.
UPDATE envoi.webhooks SET holder = :me,
    until = CASE WHEN until > cursor THEN until ELSE (SELECT seq FROM envoi.tasks WHERE tasks.id = task_id) END
WHERE (task_id, id) IN (SELECT task_id, id FROM {webhooks_due} ORDER BY due LIMIT :limit FOR UPDATE SKIP LOCKED)
RETURNING {webhook_columns}

-- name: held_webhooks
SELECT {webhook_columns} FROM envoi.webhooks /* INDEXED BY webhooks_held */ WHERE namespace = :namespace AND holder = :me

-- name: release_webhook
-- The lock on the task keeps out a commit, so that an event written during the round is not forgotten.
PROCEDURE (
    me text, id text, webhook_id bytea, cursor bigint, pause bigint,
    failing_since bigint, error bytea, failed_at bigint, lost_after bigint
)
IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = :id FOR SHARE) THEN
    UPDATE envoi.webhooks SET cursor = :cursor, holder = NULL,
        failing_since = :failing_since, error = :error, failed_at = :failed_at, lost_after = :lost_after,
        due = CASE WHEN :cursor < (SELECT seq FROM envoi.tasks WHERE tasks.id = :id) THEN envoi.clock() + :pause END
    WHERE task_id = :id AND id = :webhook_id AND holder = :me;
END IF;

-- name: free_webhooks
UPDATE envoi.webhooks SET holder = NULL WHERE (task_id, id) IN (
    SELECT task_id, id FROM envoi.webhooks /* INDEXED BY webhooks_held */
    WHERE namespace = :namespace AND holder = :holder FOR UPDATE SKIP LOCKED
)
