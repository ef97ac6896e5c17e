-- The statements that drop what is no longer needed. A scan gives the next stretch of an index and says of each task
-- whether it may go, and the statement that drops it asks again.

-- name: keep_logs
-- Tells every process that these tasks have a reader.
UPDATE envoi.tasks SET log_until = envoi.clock() + :log_grace WHERE id IN (
    SELECT id FROM envoi.tasks WHERE id = ANY (:ids) AND holder IS NULL
        AND coalesce(log_until, 0) < envoi.clock() + :log_grace::bigint / 2
    FOR NO KEY UPDATE SKIP LOCKED
)

-- name: is_delivered
NOT EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = tasks.id AND due IS NOT NULL)

-- name: scan_logs
SELECT log_until, id, {is_delivered} FROM envoi.tasks /* INDEXED BY tasks_with_log */
WHERE namespace = :namespace AND log_until < envoi.clock()
    AND log_until >= :after_time AND (log_until, id) > (:after_time, :after_id)
ORDER BY log_until, id LIMIT :limit

-- name: trim_log
-- The events after the snapshot are part of the task, so they stay. So do those that a webhook has lost.
PROCEDURE (id text)
IF EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = :id AND log_until < envoi.clock() AND {is_delivered} FOR NO KEY UPDATE SKIP LOCKED
) THEN
    DELETE FROM envoi.events WHERE task_id = :id AND seq <= (SELECT snapshot_seq FROM {tasks_with_content} WHERE id = :id)
        AND NOT EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = :id AND lost_after < events.seq);
    UPDATE envoi.tasks SET log_until = NULL WHERE id = :id;
END IF;

-- name: is_expired
-- An age of NULL keeps tasks for ever.
holder IS NULL AND log_until IS NULL
AND updated < envoi.clock() - CASE WHEN state IN {terminal} THEN :finished_age::bigint ELSE :waiting_age::bigint END
AND NOT EXISTS (SELECT 1 FROM envoi.keys WHERE task_id = tasks.id AND keeps_task AND expires > envoi.clock())

-- name: scan_tasks
SELECT updated, id, {is_expired} FROM envoi.tasks /* INDEXED BY tasks_at_rest */
WHERE namespace = :namespace AND holder IS NULL AND updated < envoi.clock() - :age
    AND updated >= :after_time AND (updated, id) > (:after_time, :after_id)
ORDER BY updated, id LIMIT :limit

-- name: delete_tasks
-- A trigger deletes all that belongs to them.
DELETE FROM envoi.tasks WHERE id IN (
    SELECT id FROM envoi.tasks WHERE id = ANY (:ids) AND {is_expired} FOR UPDATE SKIP LOCKED
)

-- name: delete_keys
DELETE FROM envoi.keys WHERE (namespace, digest) IN (
    SELECT namespace, digest FROM envoi.keys WHERE expires < envoi.clock() LIMIT :limit FOR UPDATE SKIP LOCKED
) RETURNING 1

-- name: delete_leases
-- Those of processes that died more than a day ago.
DELETE FROM envoi.leases WHERE holder IN (
    SELECT holder FROM envoi.leases WHERE expires < envoi.clock() - 86400000000 FOR UPDATE SKIP LOCKED
)
