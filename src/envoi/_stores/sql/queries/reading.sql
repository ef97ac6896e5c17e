-- The statements that read tasks. A comment of the form /* INDEXED BY x */ is a hint that only SQLite takes.

-- name: head_columns
-- In the order of the fields of `Head`.
id, caller, tenant, context_id, created, updated, state, seq, turn, epoch, holder, hidden, wake_at, queue_key, inputs,
is_closing, skill

-- name: head
SELECT {head_columns} FROM envoi.tasks WHERE id = :id AND namespace = :namespace

-- name: load
-- The newest snapshot that is not beyond :until, and what follows it. It is one statement, so the parts fit together.
SELECT {head_columns}, work, start, snapshot, stop,
    (
        SELECT CAST(string_agg(body, '\x0a' ORDER BY e.seq) AS bytea) FROM envoi.events e
        WHERE e.task_id = task.id AND e.seq > start AND e.seq <= stop
    ),
    (
        SELECT string_agg(CAST(m.seq AS text), ' ' ORDER BY m.position) FROM envoi.entries m
        WHERE m.task_id = task.id AND m.kind = 'message' AND (m.seq >= start OR m.input > 0)
    ),
    (
        SELECT CAST(string_agg(body, '\x0a' ORDER BY m.position) AS bytea) FROM envoi.entries m
        WHERE m.task_id = task.id AND m.kind = 'message' AND (m.seq >= start OR m.input > 0)
    )
FROM (
    SELECT t.*, coalesce(i.interim_seq, snapshot_seq) AS start, coalesce(i.interim, base) AS snapshot,
        (SELECT min(e.seq) FROM envoi.events e WHERE e.task_id = t.id AND e.seq >= coalesce(:until, t.seq)) AS stop
    FROM (
        SELECT {head_columns}, work, snapshot_seq, snapshot AS base FROM {tasks_with_content}
        WHERE id = :id AND namespace = :namespace
    ) t
    LEFT JOIN (SELECT task_id, seq AS interim_seq, body AS interim FROM envoi.interim_snapshots) i
        ON i.task_id = t.id AND interim_seq > snapshot_seq AND interim_seq <= coalesce(:until, t.seq)
) task

-- name: read
-- Batches until they come to :bytes. Only their lengths are looked at to find out where that is.
SELECT seq, body FROM envoi.events WHERE task_id = :id AND seq > :after AND seq <= (
    SELECT max(seq) FROM (
        SELECT seq, sum(size) OVER (ORDER BY seq) - size AS before FROM (
            SELECT seq, length(body) AS size FROM envoi.events WHERE task_id = :id AND seq > :after ORDER BY seq LIMIT 256
        ) next
    ) sized WHERE before < :bytes
) ORDER BY seq

-- name: entries
SELECT kind, name, seq, time, body, input FROM envoi.entries WHERE task_id = :id ORDER BY position

-- name: inputs
SELECT kind, name, seq, time, body, input FROM envoi.entries
WHERE task_id = :id AND kind IN ('message', 'signal') AND input > :after ORDER BY input

-- name: positions
SELECT id, epoch, seq, hidden, state IN {terminal}, inputs FROM envoi.tasks WHERE id = ANY (:ids)

-- name: listed_columns
-- See `Listed`.
{head_columns}, CASE WHEN snapshot_seq = seq AND inputs = 0 AND length(snapshot) < 65536 THEN snapshot END

-- name: of_owner
namespace = :namespace AND caller = :caller AND tenant = :tenant AND NOT hidden

-- name: matching
{of_owner} AND updated >= :since AND (:state::text IS NULL OR state = :state)

-- name: by_owner
envoi.tasks /* INDEXED BY tasks_by_owner */ WHERE {matching}

-- name: by_context
envoi.tasks /* INDEXED BY tasks_by_context */ WHERE context_id = :context_id AND {matching}

-- name: page
(updated, id) < (:before_updated, :before_id) ORDER BY updated DESC, id DESC LIMIT :limit

-- name: find_by_owner
SELECT {listed_columns} FROM {tasks_with_content} WHERE id IN (SELECT id FROM {by_owner} AND {page})
ORDER BY updated DESC, id DESC

-- name: find_by_context
SELECT {listed_columns} FROM {tasks_with_content} WHERE id IN (SELECT id FROM {by_context} AND {page})
ORDER BY updated DESC, id DESC

-- name: count_by_owner
SELECT count(*) FROM {by_owner}

-- name: count_by_context
SELECT count(*) FROM {by_context}

-- name: earlier
SELECT {listed_columns} FROM {tasks_with_content} WHERE id IN (
    SELECT id FROM envoi.tasks /* INDEXED BY tasks_by_context */
    WHERE context_id = :context_id AND created <= :created AND (created, id) < (:created, :id) AND {of_owner}
    ORDER BY created DESC, id DESC LIMIT :limit
) ORDER BY created DESC, id DESC

-- name: find_key
SELECT digest, content, task_id, turn, expires, keeps_task FROM envoi.keys
WHERE namespace = :namespace AND digest = :digest AND expires > envoi.clock()

-- name: find_alias
SELECT {head_columns} FROM envoi.tasks WHERE id = ({aliased_task})
