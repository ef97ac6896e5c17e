-- What the shared statements leave to PostgreSQL. It keeps large values apart by itself, so a task's snapshot and
-- work are columns of its row.

-- name: tasks_with_content
envoi.tasks

-- name: content_columns
, snapshot_seq, snapshot, work

-- name: content_values
, :snapshot_seq, :snapshot, :work

-- name: content_assignments
, snapshot_seq = coalesce(:snapshot_seq, snapshot_seq), snapshot = coalesce(:snapshot, snapshot),
work = CASE WHEN NOT :is_over THEN coalesce(:work, work) END

-- name: add_content

-- name: save_content

-- name: aliased_task
SELECT task_id FROM envoi.aliases WHERE digest = :alias_digest

-- name: save_alias
INSERT INTO envoi.aliases (digest, task_id, name) VALUES (:alias_digest, :id, :alias_name)
ON CONFLICT (digest) DO UPDATE SET task_id = excluded.task_id, name = excluded.name

-- name: is_in_owner_index
NOT hidden

-- name: search_hidden
-- The caller's tasks that the index by owner leaves out.
SELECT {head_columns} FROM envoi.tasks WHERE namespace = :namespace AND caller = :caller AND hidden AND {next_page}

-- name: commit_steps
-- It stands in for the shared one, and takes all rows in one statement, which is quicker than a loop.
PROCEDURE (id text, epoch integer, seq bigint, kind text, name text, time bigint, body bytea)
WITH steps AS MATERIALIZED (
    SELECT step.*, EXISTS (
        SELECT 1 FROM envoi.tasks task
        WHERE task.id = step.id AND task.epoch = step.epoch AND task.seq = step.seq AND task.state NOT IN {terminal}
        FOR NO KEY UPDATE
    ) AS is_allowed
    FROM unnest(all_rows) WITH ORDINALITY step
), saved AS (
    INSERT INTO envoi.entries (task_id, kind, name, seq, time, body)
    SELECT id, kind, name, seq, time, body FROM steps WHERE is_allowed
)
SELECT array_agg(CASE WHEN NOT is_allowed THEN 'refused' END ORDER BY ordinality) INTO verdicts FROM steps;

-- name: given_names
unnest(:ids::text[]) name

-- name: task_holders
SELECT name FROM envoi.holders(:namespace) name

-- name: show_presence
SELECT pg_advisory_lock_shared(hashtextextended(:me, 0))

-- name: present
-- Every session ends when the database does, so for one lease after its start everyone counts as present.
SELECT holder FROM unnest(:holders::text[]) holder
WHERE statement_timestamp() < pg_postmaster_start_time() + make_interval(secs => :lease)
    OR NOT pg_try_advisory_xact_lock(hashtextextended(holder, 0))

-- name: notify
SELECT pg_notify(:channel, payload) FROM unnest(:payloads::text[]) payload
