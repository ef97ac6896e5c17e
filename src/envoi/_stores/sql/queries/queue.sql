-- The queue, and the leases that keep tasks out of it. A queued task has the empty string as its holder.

-- name: in_queue
envoi.tasks /* INDEXED BY tasks_queued */ WHERE namespace = :namespace AND holder = '' AND wake_at IS NULL

-- name: queued_callers
-- It hops along the index from one caller to the next, so a long queue costs no more than a short one.
-- UNION ends the round when it comes back to a caller that it has had.
WITH RECURSIVE round (name, found) AS (
    SELECT :after::bytea, false
    UNION
    SELECT coalesce(
        (SELECT caller FROM {in_queue} AND caller > name ORDER BY caller LIMIT 1),
        (SELECT caller FROM {in_queue} ORDER BY caller LIMIT 1)
    ), true
    FROM round WHERE name IS NOT NULL
)
SELECT name FROM round WHERE found AND name IS NOT NULL LIMIT :limit

-- name: is_first_in_line
-- A task joins a line only at its end, so one that is the first stays the first.
(queue_key IS NULL OR NOT EXISTS (
    SELECT 1 FROM envoi.tasks other /* INDEXED BY tasks_by_queue_key */
    WHERE other.namespace = :namespace AND other.queue_key = tasks.queue_key AND other.holder IS NOT NULL
        AND other.queue_place < tasks.queue_place
))

-- name: queued
SELECT id FROM {in_queue} AND caller = :caller AND {is_first_in_line} ORDER BY updated, id LIMIT :limit

-- name: in_line
envoi.tasks /* INDEXED BY tasks_by_queue_key */ WHERE namespace = :namespace AND queue_key = :queue_key
    AND holder IS NOT NULL

-- name: line
SELECT {head_columns} FROM {in_line} ORDER BY queue_place

-- name: queue_lengths
SELECT caller, count(*) FROM {in_queue} GROUP BY caller

-- name: queued_since
SELECT min(CASE WHEN queued_at > updated THEN queued_at ELSE updated END) FROM {in_queue}

-- name: namespaces_with_work
-- With EXISTS, PostgreSQL would read every sleeping task in order to hash their namespaces.
SELECT name FROM {given_names}
WHERE (
    SELECT min(holder) FROM envoi.tasks /* INDEXED BY tasks_held */ WHERE namespace = name AND holder IS NOT NULL
) IS NOT NULL OR (
    SELECT min(wake_at) FROM envoi.tasks /* INDEXED BY tasks_sleeping */ WHERE namespace = name AND wake_at IS NOT NULL
) IS NOT NULL

-- name: claim
UPDATE envoi.tasks SET holder = :me, epoch = epoch + 1 WHERE id IN (
    SELECT id FROM envoi.tasks WHERE id = ANY (:ids) AND holder = '' AND wake_at IS NULL AND {is_first_in_line}
    FOR NO KEY UPDATE SKIP LOCKED
) RETURNING {head_columns}

-- name: held
SELECT id FROM envoi.tasks /* INDEXED BY tasks_held */ WHERE namespace = :namespace AND holder = :me

-- name: timers_due
envoi.tasks /* INDEXED BY tasks_sleeping */ WHERE namespace = :namespace AND wake_at <= envoi.clock()

-- name: awake
-- A process of format 1 may have ended the task, and knows nothing of its timer.
wake_at = NULL, queued_at = envoi.clock(), log_until = CASE WHEN state IN {terminal} THEN log_until END,
holder = coalesce(holder, CASE WHEN state NOT IN {terminal} THEN '' END)

-- name: wake
UPDATE envoi.tasks SET {awake} WHERE id IN (
    SELECT id FROM {timers_due} ORDER BY wake_at LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED
) RETURNING 1

-- name: requeue_tasks
UPDATE envoi.tasks SET holder = '', epoch = epoch + 1, queued_at = envoi.clock() WHERE id IN (
    SELECT id FROM envoi.tasks /* INDEXED BY tasks_held */ WHERE namespace = :namespace AND holder = :holder
    FOR NO KEY UPDATE SKIP LOCKED
)

-- name: name_since_format_2
-- Since format 2, the name of a process has a slash and the length of its lease.
'%/%'

-- name: outlook
-- All that an idle process has to keep asking, in one statement that takes no lock.
SELECT envoi.clock(), EXISTS (SELECT 1 FROM {timers_due}), EXISTS (
    SELECT 1 FROM envoi.leases WHERE holder NOT LIKE {name_since_format_2} AND expires > envoi.clock() - 86400000000
)

-- name: leases
-- Every other process that holds a task or a webhook, and when its lease ends. One that has left has no lease.
SELECT name, expires FROM (
    SELECT name FROM ({task_holders}) of_tasks
    UNION
    SELECT holder FROM envoi.webhooks /* INDEXED BY webhooks_held */ WHERE namespace = :namespace AND holder IS NOT NULL
) holders LEFT JOIN envoi.leases ON holder = name WHERE name NOT IN ('', :me)

-- name: add_namespace
INSERT INTO envoi.namespaces (name, root) VALUES (:namespace, :root) ON CONFLICT DO NOTHING

-- name: renew_lease
INSERT INTO envoi.leases (holder, expires) VALUES (:me, envoi.clock() + :lease)
ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires RETURNING expires

-- name: touch_lease
-- A write that means nothing, to see whether writing works. It changes the row, or SQLite would write no page.
UPDATE envoi.leases SET expires = expires + 1 WHERE holder = :me

-- name: give_up_lease
DELETE FROM envoi.leases WHERE holder = :me
