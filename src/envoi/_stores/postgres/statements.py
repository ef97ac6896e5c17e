"""The SQL that is not part of the schema. $1 is the namespace wherever one is needed."""

from ..base import READ_BYTES, Head, Key, Webhook

HEAD = ", ".join(Head.__struct_fields__)
_WEBHOOK = ", ".join(f"w.{field}" for field in Webhook.__struct_fields__)
_TAIL = """
    CASE WHEN seq > snapshot_seq THEN (
        SELECT string_agg(body, '\\x0a' ORDER BY e.seq)
        FROM envoi.events e WHERE task_id = t.id AND e.seq > snapshot_seq
    ) END
"""
RECORD = f"{HEAD}, snapshot_seq, snapshot, work, {_TAIL}"
# In a list, a large task is fetched by itself, so that a page of them is never in memory at once.
_IF_SMALL = "CASE WHEN length(snapshot) < 65536 AND seq = snapshot_seq THEN snapshot END"
SMALL_RECORD = f"{HEAD}, snapshot_seq, {_IF_SMALL}, NULL, NULL"

# Leases that ran out while the database was away say nothing, so after its start everyone gets a lease's time.
# $2 is this process, $3 whether it trusts leases, $4 the length of one.
_ALIVE = """
    SELECT holder FROM envoi.leases WHERE holder = $2 OR expires > envoi.clock() OR NOT $3
        OR statement_timestamp() < pg_postmaster_start_time() + make_interval(secs => $4)
"""

COMMIT = "SELECT * FROM envoi.commit_writes($1, $2, $3, $4)"
CANCEL = "SELECT envoi.cancel($1, $2, $3, $4, $5, $6)"
GET_HEAD = f"SELECT {HEAD} FROM envoi.tasks WHERE namespace = $1 AND id = $2"
LOAD = f"SELECT {RECORD} FROM envoi.tasks t WHERE namespace = $1 AND id = ANY ($2) ORDER BY updated"
FIND_KEY = f"""
    SELECT {", ".join(Key.__struct_fields__)} FROM envoi.keys
    WHERE namespace = $1 AND digest = $2 AND expires > envoi.clock()
"""
FIND_ALIAS = f"SELECT {HEAD} FROM envoi.tasks WHERE id = (SELECT task_id FROM envoi.aliases WHERE digest = $1)"
READ = f"""
    SELECT seq, body FROM (
        SELECT seq, body, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before
        FROM (SELECT seq, body FROM envoi.events WHERE task_id = $1 AND seq > $2 ORDER BY seq LIMIT 256) first
    ) sized WHERE before < {READ_BYTES} ORDER BY seq
"""

CLAIM = f"""
    WITH chosen AS (
        SELECT free.id
        FROM (SELECT name FROM envoi.holders($1) name WHERE name NOT IN ({_ALIVE}) AND name <> $2
            ORDER BY name COLLATE "C" DESC) gone,
        LATERAL (
            SELECT id FROM envoi.tasks WHERE namespace = $1 AND holder = name ORDER BY updated LIMIT $5
            FOR NO KEY UPDATE SKIP LOCKED
        ) free LIMIT $5
    )
    UPDATE envoi.tasks SET holder = $2, epoch = epoch + 1, writer = NULL
    WHERE id = ANY (ARRAY(SELECT id FROM chosen)) RETURNING id
"""
BACKLOG = "SELECT count(*) FROM envoi.tasks WHERE namespace = $1 AND holder = ''"
HELD = "SELECT id, epoch FROM envoi.tasks WHERE namespace = $1 AND holder = $2"
LET_GO = """
    UPDATE envoi.tasks t SET holder = '', epoch = t.epoch + 1
    FROM unnest($2::text[], $3::integer[]) AS stray (id, epoch)
    WHERE t.id = stray.id AND t.epoch = stray.epoch AND holder = $1
"""

WEBHOOKS = f"SELECT {_WEBHOOK} FROM envoi.webhooks w WHERE task_id = $1 ORDER BY id"
# Here and in the release, the lock on the task keeps out a commit that would not see this change.
PUT_WEBHOOK = """
    SELECT envoi.put_webhook($1, id, $3, $4, $5, seq)
    FROM (SELECT id, seq FROM envoi.tasks WHERE namespace = $1 AND id = $2 FOR SHARE) task
"""
WEBHOOK_BACKLOG = "SELECT count(*) FROM envoi.webhooks WHERE namespace = $1 AND due IS NOT NULL"
DELETE_WEBHOOK = "DELETE FROM envoi.webhooks WHERE task_id = $1 AND id = $2"
# $6 and $7 are those that this process is serving. Any other in its name was claimed with an answer that got lost.
CLAIM_WEBHOOKS = f"""
    WITH chosen AS (
        SELECT task_id, id FROM envoi.webhooks WHERE namespace = $1 AND due <= envoi.clock()
            AND (holder IS NULL OR holder = $2 OR holder NOT IN ({_ALIVE}))
            AND (task_id, id) NOT IN (SELECT * FROM unnest($6::text[], $7::bytea[]))
        ORDER BY due LIMIT $5 FOR UPDATE SKIP LOCKED
    )
    UPDATE envoi.webhooks w SET holder = $2,
        until = CASE WHEN until > cursor THEN until ELSE (SELECT seq FROM envoi.tasks t WHERE t.id = w.task_id) END
    FROM chosen WHERE (w.task_id, w.id) = (chosen.task_id, chosen.id) RETURNING {_WEBHOOK}
"""
RELEASE_WEBHOOKS = """
    WITH task AS MATERIALIZED (SELECT id, seq FROM envoi.tasks WHERE id = ANY ($2) ORDER BY id FOR SHARE)
    UPDATE envoi.webhooks w SET cursor = done.cursor, failing_since = done.failing_since, holder = NULL,
        due = CASE WHEN done.cursor < task.seq THEN envoi.clock() + done.pause END
    FROM unnest($2::text[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bigint[])
        AS done (task_id, id, cursor, failing_since, pause)
    JOIN task ON task.id = done.task_id
    WHERE (w.task_id, w.id, w.holder) = (done.task_id, done.id, $1) AND (SELECT count(*) FROM task) > 0
"""

# Retention. Each statement skips what another replica is working on, and returns a row for each thing dropped.
KEEP_LOGS = """
    UPDATE envoi.tasks SET log_until = envoi.clock() + $3 WHERE id = ANY (ARRAY(
        SELECT id FROM envoi.tasks WHERE namespace = $1 AND id = ANY ($2) AND holder IS NULL
            AND coalesce(log_until, 0) < envoi.clock() + $3::bigint / 2 FOR NO KEY UPDATE SKIP LOCKED
    ))
"""
TRIM_LOGS = """
    WITH chosen AS (
        SELECT ARRAY(
            SELECT id FROM envoi.tasks t WHERE namespace = $1 AND log_until < envoi.clock()
                AND NOT EXISTS (SELECT FROM envoi.webhooks WHERE task_id = t.id AND due IS NOT NULL)
            LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
        ) AS ids
    ), events AS (DELETE FROM envoi.events WHERE task_id = ANY ((SELECT ids FROM chosen)::text[]))
    UPDATE envoi.tasks SET log_until = NULL WHERE id = ANY ((SELECT ids FROM chosen)::text[]) RETURNING 1
"""
EXPIRE_KEYS = """
    DELETE FROM envoi.keys WHERE namespace = $1 AND digest = ANY (ARRAY(
        SELECT digest FROM envoi.keys WHERE namespace = $1 AND expires < envoi.clock() LIMIT $2 FOR UPDATE SKIP LOCKED
    )) RETURNING 1
"""
# $3 and $4 are the ages at which finished and waiting tasks go, and $5 the states that count as finished.
EXPIRE_TASKS = """
    WITH chosen AS (
        SELECT ARRAY(
            SELECT id FROM envoi.tasks t WHERE namespace = $1 AND holder IS NULL AND log_until IS NULL
                AND updated < envoi.clock() - least($3::bigint, $4::bigint)
                AND updated < envoi.clock() - CASE WHEN state = ANY ($5) THEN $3 ELSE $4 END
                AND NOT EXISTS (SELECT FROM envoi.keys WHERE task_id = t.id AND keeps_task)
            LIMIT $2 FOR UPDATE SKIP LOCKED
        ) AS ids
    ), keys AS (DELETE FROM envoi.keys WHERE task_id = ANY ((SELECT ids FROM chosen)::text[])),
    aliases AS (DELETE FROM envoi.aliases WHERE task_id = ANY ((SELECT ids FROM chosen)::text[])),
    webhooks AS (DELETE FROM envoi.webhooks WHERE task_id = ANY ((SELECT ids FROM chosen)::text[]))
    DELETE FROM envoi.tasks WHERE id = ANY ((SELECT ids FROM chosen)::text[]) RETURNING 1
"""
