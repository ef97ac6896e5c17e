-- Format 1. A released file never changes.
-- Times are microseconds since 1970. Text that callers choose is bytea, since `text` refuses NUL.

CREATE TABLE envoi.format (version integer NOT NULL);
INSERT INTO envoi.format VALUES (0);

CREATE FUNCTION envoi.clock() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint $$;

CREATE TABLE envoi.tasks (
    id text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    caller bytea NOT NULL,
    tenant bytea NOT NULL,
    context_id bytea NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    state text NOT NULL,
    seq bigint NOT NULL,
    turn integer NOT NULL,
    epoch integer NOT NULL,
    holder text COLLATE "C",
    hidden boolean NOT NULL,
    writer text,              -- the process that made the last guarded write
    log_until bigint,         -- set while a resting task's log is kept for readers
    snapshot_seq bigint NOT NULL,
    snapshot bytea NOT NULL,  -- the Task after that event, as ProtoJSON
    work bytea                -- the engine's state for an unfinished task
) WITH (fillfactor = 90);     -- a chunk's commit changes no indexed column, so it can stay in its page
CREATE INDEX tasks_by_owner ON envoi.tasks (namespace, caller, tenant, updated, id) INCLUDE (state) WHERE NOT hidden;
CREATE INDEX tasks_by_context ON envoi.tasks (context_id);
CREATE INDEX tasks_at_rest ON envoi.tasks (namespace, updated) WHERE holder IS NULL;
CREATE INDEX tasks_held ON envoi.tasks (namespace, holder, updated) WHERE holder IS NOT NULL;
CREATE INDEX tasks_with_log ON envoi.tasks (namespace, log_until) WHERE log_until IS NOT NULL;

-- A row is the events of one write, one to a line, and `seq` numbers the last.
CREATE TABLE envoi.events (
    task_id text COLLATE "C", seq bigint, body bytea NOT NULL, writer text, PRIMARY KEY (task_id, seq)
);

CREATE TABLE envoi.keys (
    namespace text COLLATE "C",
    digest text COLLATE "C",
    content text NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    turn integer NOT NULL,
    expires bigint NOT NULL,
    keeps_task boolean NOT NULL,
    PRIMARY KEY (namespace, digest)
);
CREATE INDEX keys_by_task ON envoi.keys (task_id);
CREATE INDEX keys_by_expiry ON envoi.keys (expires);

-- Ids that A2A 0.1 callers chose. With its owner, one could be too long for an index, so it is a digest.
CREATE TABLE envoi.aliases (digest text COLLATE "C" PRIMARY KEY, task_id text COLLATE "C" NOT NULL UNIQUE);

CREATE TABLE envoi.webhooks (
    task_id text COLLATE "C",
    id bytea,
    config bytea NOT NULL,
    version text NOT NULL,
    cursor bigint NOT NULL,
    until bigint NOT NULL DEFAULT 0,
    due bigint,
    failing_since bigint,
    holder text COLLATE "C",
    namespace text COLLATE "C" NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX webhooks_due ON envoi.webhooks (namespace, due) WHERE due IS NOT NULL;

CREATE TABLE envoi.leases (holder text COLLATE "C" PRIMARY KEY, expires bigint NOT NULL);

-- Found by hopping along the index, so that the tasks of live replicas are never walked. The planner's estimate of
-- that grows with the table, and would have it compiled for seconds at every call.
CREATE FUNCTION envoi.holders(space text) RETURNS SETOF text LANGUAGE sql STABLE ROWS 10 SET jit = off AS $$
    WITH RECURSIVE holders AS (
        SELECT min(holder) AS name FROM envoi.tasks WHERE namespace = space AND holder IS NOT NULL
        UNION ALL
        SELECT (SELECT min(holder) FROM envoi.tasks WHERE namespace = space AND holder > name)
        FROM holders WHERE name IS NOT NULL
    )
    SELECT name FROM holders WHERE name IS NOT NULL
$$;

-- A new webhook starts at `start`. One that is replaced keeps its place.
CREATE FUNCTION envoi.put_webhook(space text, task text, name bytea, body bytea, spoken text, start bigint)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO envoi.webhooks AS old (namespace, task_id, id, config, version, cursor)
    VALUES (space, task, name, body, spoken, start)
    ON CONFLICT (task_id, id) DO UPDATE
    SET config = body, version = spoken, failing_since = NULL, due = CASE WHEN old.due IS NOT NULL THEN envoi.clock() END
$$;

CREATE TYPE envoi.write AS (
    id text, caller bytea, tenant bytea, context_id bytea, created bigint, updated bigint, state text,
    seq bigint, turn integer, epoch integer, holder text, hidden boolean,
    guard_epoch integer, guard_seq bigint, event_count integer, events bytea,
    snapshot_seq bigint, snapshot bytea, work bytea, is_over boolean,
    key_digest text, key_content text, key_expires bigint, key_keeps_task boolean,
    alias_digest text, alias_replaces text,
    webhook_id bytea, webhook_config bytea, webhook_version text
);

-- A whole commit is one statement, so it takes one round trip and a process that is paused holds no lock.
-- `writes` come in the order of their ids, so that two commits cannot wait for each other.
-- A plan is kept for the session, and must not have been made for tables that were still empty.
CREATE FUNCTION envoi.commit_writes(
    space text, me text, log_grace bigint, writes envoi.write[], OUT passed boolean[], OUT webhooks_due boolean
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    w envoi.write;
    stored record;
    resting_log bigint;
BEGIN
    passed := '{}';
    webhooks_due := false;
    -- Of two replicas that take one key or alias, the second must see the first one's commit.
    PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM (
        SELECT DISTINCT name FROM unnest(writes) AS each, unnest(ARRAY[each.key_digest, each.alias_digest]) AS name
        WHERE name IS NOT NULL ORDER BY name
    ) AS names;

    FOREACH w IN ARRAY writes LOOP
        SELECT epoch, seq, writer INTO stored FROM envoi.tasks WHERE id = w.id FOR NO KEY UPDATE;
        -- A repeat of a write whose answer was lost. One that moves neither number can simply be made again.
        IF FOUND AND (w.guard_epoch IS NULL OR stored.writer = me AND (stored.epoch, stored.seq) = (w.epoch, w.seq)
                AND (w.epoch, w.seq) <> (w.guard_epoch, w.guard_seq)) THEN
            passed := passed || true;
            CONTINUE;
        END IF;
        -- The epoch shuts out a process that lost the task; the seq, one that missed a cancel or a rival's message.
        IF (stored.epoch, stored.seq) IS DISTINCT FROM (w.guard_epoch, w.guard_seq) THEN
            -- It may still be a repeat, of a write that others have built on since.
            passed := passed || EXISTS (
                SELECT FROM envoi.events WHERE task_id = w.id AND seq = w.seq AND writer = me AND body = w.events
            );
            CONTINUE;
        END IF;
        IF w.key_digest IS NOT NULL OR w.alias_digest IS NOT NULL THEN
            IF EXISTS (SELECT FROM envoi.keys WHERE namespace = space AND digest = w.key_digest AND expires > envoi.clock())
                OR EXISTS (SELECT FROM envoi.aliases WHERE digest = w.alias_digest AND task_id <> w.alias_replaces) THEN
                passed := passed || false;
                CONTINUE;
            END IF;
        END IF;
        passed := passed || true;

        resting_log := CASE WHEN w.holder IS NULL AND (w.guard_epoch IS NOT NULL OR w.event_count > 0)
            THEN envoi.clock() + log_grace END;
        IF w.guard_epoch IS NULL THEN
            INSERT INTO envoi.tasks VALUES (
                w.id, space, w.caller, w.tenant, w.context_id, w.created, w.updated, w.state, w.seq, w.turn, w.epoch,
                w.holder, w.hidden, me, resting_log, w.snapshot_seq, w.snapshot, CASE WHEN NOT w.is_over THEN w.work END
            ) ON CONFLICT (id) DO NOTHING;
            CONTINUE WHEN NOT FOUND;  -- a repeat that began before the first try had committed
        ELSE
            UPDATE envoi.tasks SET
                updated = w.updated, state = w.state, seq = w.seq, turn = w.turn, epoch = w.epoch, holder = w.holder,
                hidden = w.hidden, writer = me, log_until = resting_log,
                snapshot_seq = coalesce(w.snapshot_seq, snapshot_seq), snapshot = coalesce(w.snapshot, snapshot),
                work = CASE WHEN NOT w.is_over THEN coalesce(w.work, work) END
            WHERE id = w.id;
        END IF;
        IF w.key_digest IS NOT NULL THEN
            INSERT INTO envoi.keys VALUES (space, w.key_digest, w.key_content, w.id, w.turn, w.key_expires, w.key_keeps_task)
            ON CONFLICT (namespace, digest) DO UPDATE
            SET content = w.key_content, task_id = w.id, turn = w.turn, expires = w.key_expires, keeps_task = w.key_keeps_task;
        END IF;
        IF w.alias_digest IS NOT NULL THEN
            INSERT INTO envoi.aliases VALUES (w.alias_digest, w.id) ON CONFLICT (digest) DO UPDATE SET task_id = w.id;
        END IF;
        IF w.webhook_id IS NOT NULL THEN
            PERFORM envoi.put_webhook(space, w.id, w.webhook_id, w.webhook_config, w.webhook_version, w.seq - w.event_count);
        END IF;
        IF w.event_count > 0 THEN
            INSERT INTO envoi.events VALUES (w.id, w.seq, w.events, me);
            IF NOT w.hidden THEN
                UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = w.id AND due IS NULL;
                webhooks_due := webhooks_due OR FOUND;
            END IF;
        END IF;
    END LOOP;
END $$;

-- The one unguarded write. NULL if the task has ended; otherwise, whether nobody held it, so that `me` now does.
CREATE FUNCTION envoi.cancel(space text, me text, task text, event bytea, moment bigint, ended text[])
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    adopted boolean;
    last bigint;
BEGIN
    SELECT coalesce(holder, '') = '', seq + 1 INTO adopted, last FROM envoi.tasks
    WHERE id = task AND namespace = space AND state <> ALL (ended) FOR NO KEY UPDATE;
    IF FOUND THEN
        UPDATE envoi.tasks SET
            state = 'TASK_STATE_CANCELED', updated = moment, seq = last, writer = NULL, log_until = NULL,
            holder = CASE WHEN adopted THEN me ELSE holder END, epoch = epoch + adopted::integer
        WHERE id = task;
        INSERT INTO envoi.events VALUES (task, last, event);
        UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = task AND due IS NULL;
    END IF;
    RETURN adopted;
END $$;
