-- What the shared statements leave to SQLite. It rewrites a whole row for any change, so a task's snapshot and work
-- have tables of their own.

-- name: tasks_with_content
(
    SELECT tasks.*, snapshots.seq AS snapshot_seq, snapshots.body AS snapshot, work.body AS work
    FROM tasks LEFT JOIN snapshots ON snapshots.task_id = tasks.id LEFT JOIN work ON work.task_id = tasks.id
)

-- name: content_columns

-- name: content_values

-- name: content_assignments

-- name: add_content
IF :snapshot IS NOT NULL THEN
    REPLACE INTO snapshots (task_id, seq, body) VALUES (:id, :snapshot_seq, :snapshot);
END IF;
IF :work IS NOT NULL THEN
    REPLACE INTO work (task_id, body) VALUES (:id, :work);
END IF;

-- name: save_content
{add_content}
IF :is_over AND :guard_epoch IS NOT NULL THEN
    DELETE FROM work WHERE task_id = :id;
END IF;

-- name: aliased_task
SELECT task_id FROM aliases WHERE namespace = :namespace AND caller = :caller AND tenant = :tenant AND name = :alias_name

-- name: save_alias
REPLACE INTO aliases VALUES (:namespace, :caller, :tenant, :alias_name, :id)

-- name: is_in_owner_index
true

-- name: search_hidden
-- The index by owner leaves none out.
SELECT 1 WHERE false

-- name: given_names
(SELECT value AS name FROM json_each(:ids))

-- name: task_holders
-- It hops along the index, so that the tasks of live processes are never walked.
WITH RECURSIVE hops (name) AS (
    SELECT ''
    UNION ALL
    SELECT (SELECT min(holder) FROM tasks INDEXED BY tasks_held WHERE namespace = :namespace AND holder > name)
    FROM hops WHERE name IS NOT NULL
)
SELECT name FROM hops

-- name: file_version
-- The first number moves only when another connection commits.
SELECT data_version, (SELECT coalesce(max(position), 0) FROM events) FROM pragma_data_version

-- name: logs_grown
SELECT json_group_object(task_id, seq) FROM (
    SELECT task_id, max(seq) AS seq FROM events NOT INDEXED WHERE position > :position GROUP BY task_id
)
