SET check_function_bodies = false;

CREATE SCHEMA envoi;

CREATE TYPE envoi.append_input_019a0b44_row AS (
	namespace text,
	id text,
	kind text,
	body bytea,
	max_inputs integer,
	turn integer,
	key_digest text,
	key_content text,
	key_expires bigint,
	key_keeps_task boolean
);

CREATE TYPE envoi.cancel_or_fail_44118a1c_row AS (
	namespace text,
	id text,
	epoch integer,
	state text,
	event bytea,
	updated bigint,
	adopter text
);

CREATE TYPE envoi.commit_chunks_7a2ff621_row AS (
	me text,
	number bigint,
	id text,
	state text,
	seq bigint,
	event_count integer,
	events bytea,
	guard_epoch integer,
	guard_seq bigint
);

CREATE TYPE envoi.commit_steps_e233c90d_row AS (
	id text,
	epoch integer,
	seq bigint,
	kind text,
	name text,
	"time" bigint,
	body bytea
);

CREATE TYPE envoi.commit_writes_9d9fe82a_row AS (
	namespace text,
	me text,
	max_webhooks integer,
	log_grace bigint,
	number bigint,
	id text,
	caller bytea,
	tenant bytea,
	context_id bytea,
	created bigint,
	updated bigint,
	state text,
	seq bigint,
	turn integer,
	epoch integer,
	holder text,
	hidden boolean,
	wake_at bigint,
	queue_key text,
	inputs integer,
	is_closing boolean,
	skill text,
	is_over boolean,
	work bytea,
	event_count integer,
	events bytea,
	guard_epoch integer,
	guard_seq bigint,
	snapshot_seq bigint,
	snapshot bytea,
	must_be_first boolean,
	snapshot_inputs integer,
	interim_seq bigint,
	interim bytea,
	entries text,
	entry_bodies bytea,
	key_digest text,
	key_content text,
	key_expires bigint,
	key_keeps_task boolean,
	alias_name bytea,
	alias_digest text,
	alias_replaces text,
	webhook_id bytea,
	webhook_config bytea,
	webhook_version text
);

CREATE TYPE envoi.import_entries_058a1e28_row AS (
	id text,
	kind text,
	name text,
	seq bigint,
	"time" bigint,
	body bytea,
	input integer
);

CREATE TYPE envoi.import_events_c342fc93_row AS (
	id text,
	seq bigint,
	body bytea
);

CREATE TYPE envoi.import_keys_d6d62232_row AS (
	namespace text,
	id text,
	turn integer,
	key_digest text,
	key_content text,
	key_expires bigint,
	key_keeps_task boolean
);

CREATE TYPE envoi.import_start_6b5056d8_row AS (
	id text
);

CREATE TYPE envoi.import_tasks_e57697f8_row AS (
	namespace text,
	log_grace bigint,
	id text,
	caller bytea,
	tenant bytea,
	context_id bytea,
	created bigint,
	updated bigint,
	state text,
	seq bigint,
	turn integer,
	epoch integer,
	holder text,
	hidden boolean,
	wake_at bigint,
	queue_key text,
	inputs integer,
	is_closing boolean,
	skill text,
	queue_place bigint,
	snapshot_seq bigint,
	snapshot bytea,
	work bytea,
	interim_seq bigint,
	interim bytea,
	alias_name bytea,
	alias_digest text,
	webhook_id bytea,
	webhook_config bytea,
	webhook_version text,
	cursor bigint,
	until bigint,
	due bigint,
	failing_since bigint,
	error bytea,
	failed_at bigint,
	lost_after bigint
);

CREATE TYPE envoi.put_webhook_c419b03f_row AS (
	namespace text,
	max_webhooks integer,
	id text,
	webhook_id bytea,
	config bytea,
	version text
);

CREATE TYPE envoi.release_webhook_7bc80cbb_row AS (
	me text,
	id text,
	webhook_id bytea,
	cursor bigint,
	pause bigint,
	failing_since bigint,
	error bytea,
	failed_at bigint,
	lost_after bigint
);

CREATE TYPE envoi.trim_log_c9b35698_row AS (
	id text
);

CREATE TYPE envoi.write AS (
	id text,
	caller bytea,
	tenant bytea,
	context_id bytea,
	created bigint,
	updated bigint,
	state text,
	seq bigint,
	turn integer,
	epoch integer,
	holder text,
	hidden boolean,
	guard_epoch integer,
	guard_seq bigint,
	event_count integer,
	events bytea,
	snapshot_seq bigint,
	snapshot bytea,
	work bytea,
	is_over boolean,
	key_digest text,
	key_content text,
	key_expires bigint,
	key_keeps_task boolean,
	alias_digest text,
	alias_replaces text,
	webhook_id bytea,
	webhook_config bytea,
	webhook_version text
);

CREATE FUNCTION envoi.append_input_019a0b44(locks text[], all_rows envoi.append_input_019a0b44_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.append_input_019a0b44_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks
    WHERE id = given.id AND namespace = given.namespace AND state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') AND inputs < given.max_inputs
        AND (given.kind = 'signal' OR (state IN ('TASK_STATE_SUBMITTED', 'TASK_STATE_WORKING') AND NOT is_closing))
    FOR NO KEY UPDATE
) THEN
    verdict := 'refused'; EXIT body;
END IF;
IF given.key_digest IS NOT NULL THEN
    IF EXISTS (SELECT 1 FROM envoi.keys WHERE namespace = given.namespace AND digest = given.key_digest AND expires > envoi.clock())
    THEN
        verdict := 'refused'; EXIT body;
    END IF;
END IF;
UPDATE envoi.tasks SET inputs = inputs + 1 WHERE id = given.id;
IF given.kind = 'signal' THEN
    UPDATE envoi.tasks SET wake_at = NULL, queued_at = envoi.clock(), log_until = CASE WHEN state IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') THEN log_until END,
holder = coalesce(holder, CASE WHEN state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') THEN '' END) WHERE id = given.id AND wake_at IS NOT NULL;
END IF;
INSERT INTO envoi.entries (task_id, kind, name, seq, time, body, input)
SELECT id, given.kind, '', seq, envoi.clock(), given.body, inputs FROM envoi.tasks WHERE id = given.id;
IF given.key_digest IS NOT NULL THEN
    INSERT INTO envoi.keys (namespace, digest, content, task_id, turn, expires, keeps_task)
    VALUES (given.namespace, given.key_digest, given.key_content, given.id, given.turn, given.key_expires, given.key_keeps_task)
    ON CONFLICT (namespace, digest) DO UPDATE SET content = excluded.content, task_id = excluded.task_id,
        turn = excluded.turn, expires = excluded.expires, keeps_task = excluded.keeps_task;
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.cancel(space text, me text, task text, event bytea, moment bigint, ended text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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

CREATE FUNCTION envoi.cancel_or_fail_44118a1c(locks text[], all_rows envoi.cancel_or_fail_44118a1c_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.cancel_or_fail_44118a1c_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks
    WHERE id = given.id AND namespace = given.namespace AND state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') AND epoch = coalesce(given.epoch, epoch)
    FOR NO KEY UPDATE
) THEN
    verdict := 'refused'; EXIT body;
END IF;
UPDATE envoi.tasks SET
    state = given.state, updated = given.updated, seq = seq + 1, hidden = false, wake_at = NULL, log_until = NULL,
    holder = CASE WHEN holder <> '' THEN holder ELSE given.adopter END,
    epoch = CASE WHEN holder <> '' THEN epoch ELSE epoch + 1 END,
    writer = CASE WHEN writer LIKE '%/%' THEN writer END
WHERE id = given.id;
INSERT INTO envoi.events (task_id, seq, body) SELECT id, seq, given.event FROM envoi.tasks WHERE id = given.id;
UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = given.id AND due IS NULL;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.clock() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint $$;

CREATE FUNCTION envoi.commit_chunks_7a2ff621(locks text[], all_rows envoi.commit_chunks_7a2ff621_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.commit_chunks_7a2ff621_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = given.id AND epoch = given.guard_epoch AND seq = given.guard_seq
        AND (state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') OR (state = given.state AND given.event_count = 0))
        AND NOT coalesce(writer = given.me AND write_number >= given.number, false)
    FOR NO KEY UPDATE
) THEN
    verdict := CASE WHEN EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id AND writer = given.me AND write_number >= given.number)
        OR EXISTS (SELECT 1 FROM envoi.events WHERE task_id = given.id AND seq = given.seq AND writer = given.me AND body = given.events)
        THEN 'repeated' ELSE 'refused' END; EXIT body;
END IF;
UPDATE envoi.tasks SET seq = given.seq, writer = given.me, write_number = given.number WHERE id = given.id;
INSERT INTO envoi.events (task_id, seq, body, writer) VALUES (given.id, given.seq, given.events, given.me);
IF EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = given.id AND due IS NULL AND cursor < given.seq) THEN
    UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = given.id AND due IS NULL AND cursor < given.seq;
    verdict := 'webhooks_due';
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.commit_steps_e233c90d(locks text[], all_rows envoi.commit_steps_e233c90d_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    given envoi.commit_steps_e233c90d_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;
WITH steps AS MATERIALIZED (
    SELECT step.*, EXISTS (
        SELECT 1 FROM envoi.tasks task
        WHERE task.id = step.id AND task.epoch = step.epoch AND task.seq = step.seq AND task.state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED')
        FOR NO KEY UPDATE
    ) AS is_allowed
    FROM unnest(all_rows) WITH ORDINALITY step
), saved AS (
    INSERT INTO envoi.entries (task_id, kind, name, seq, time, body)
    SELECT id, kind, name, seq, time, body FROM steps WHERE is_allowed
)
SELECT array_agg(CASE WHEN NOT is_allowed THEN 'refused' END ORDER BY ordinality) INTO verdicts FROM steps;
    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.commit_writes(space text, me text, log_grace bigint, writes envoi.write[], OUT passed boolean[], OUT webhooks_due boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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

CREATE FUNCTION envoi.commit_writes_9d9fe82a(locks text[], all_rows envoi.commit_writes_9d9fe82a_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.commit_writes_9d9fe82a_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF given.guard_epoch IS NULL THEN
    IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id) THEN
        verdict := 'repeated'; EXIT body;
    END IF;
END IF;
IF given.guard_epoch IS NOT NULL THEN
    IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = given.id AND epoch = given.guard_epoch AND seq = given.guard_seq
        AND (state NOT IN ('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED') OR (state = given.state AND given.event_count = 0))
        AND NOT coalesce(writer = given.me AND write_number >= given.number, false)
    FOR NO KEY UPDATE
) THEN
    verdict := CASE WHEN EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id AND writer = given.me AND write_number >= given.number)
        OR EXISTS (SELECT 1 FROM envoi.events WHERE task_id = given.id AND seq = given.seq AND writer = given.me AND body = given.events)
        THEN 'repeated' ELSE 'refused' END; EXIT body;
END IF;
END IF;
IF given.key_digest IS NOT NULL THEN
    IF EXISTS (SELECT 1 FROM envoi.keys WHERE namespace = given.namespace AND digest = given.key_digest AND expires > envoi.clock())
    THEN
        verdict := 'refused'; EXIT body;
    END IF;
END IF;
IF given.alias_name IS NOT NULL THEN
    IF (SELECT task_id FROM envoi.aliases WHERE digest = given.alias_digest) <> given.alias_replaces THEN
        verdict := 'refused'; EXIT body;
    END IF;
END IF;
IF given.webhook_id IS NOT NULL THEN
    IF (SELECT count(*) FROM envoi.webhooks WHERE task_id = given.id AND id <> given.webhook_id) >= given.max_webhooks THEN
    verdict := 'refused'; EXIT body;
END IF;
END IF;
IF given.must_be_first THEN
    IF EXISTS (SELECT 1 FROM envoi.tasks /* INDEXED BY tasks_by_queue_key */ WHERE namespace = given.namespace AND queue_key = given.queue_key
    AND holder IS NOT NULL) THEN
        verdict := 'refused'; EXIT body;
    END IF;
END IF;

IF given.guard_epoch IS NULL THEN
    INSERT INTO envoi.tasks (
        id, namespace, caller, tenant, context_id, created, updated, state, seq, turn, epoch, holder, hidden,
        wake_at, queue_key, inputs, is_closing, skill, writer, write_number, log_until , snapshot_seq, snapshot, work
    ) VALUES (
        given.id, given.namespace, given.caller, given.tenant, given.context_id, given.created, given.updated, given.state, given.seq, given.turn, given.epoch, given.holder, given.hidden,
        given.wake_at, given.queue_key, given.inputs, given.is_closing, given.skill, given.me, given.number,
        CASE WHEN given.holder IS NULL AND given.event_count > 0 THEN envoi.clock() + given.log_grace END , given.snapshot_seq, given.snapshot, given.work
    );
END IF;
IF given.guard_epoch IS NOT NULL THEN
    UPDATE envoi.tasks SET
        updated = given.updated, state = given.state, seq = given.seq, turn = given.turn, epoch = given.epoch, holder = given.holder, hidden = given.hidden,
        wake_at = CASE WHEN inputs = given.inputs OR given.wake_at IS NULL THEN given.wake_at WHEN given.holder IS NULL THEN 0 END,
        queue_key = given.queue_key, queue_place = CASE WHEN given.queue_key IS NOT NULL THEN queue_place END,
        is_closing = given.is_closing, queued_at = CASE WHEN given.holder = '' THEN envoi.clock() END,
        writer = given.me, write_number = given.number,
        log_until = CASE WHEN given.holder IS NULL THEN envoi.clock() + given.log_grace END , snapshot_seq = coalesce(given.snapshot_seq, snapshot_seq), snapshot = coalesce(given.snapshot, snapshot),
work = CASE WHEN NOT given.is_over THEN coalesce(given.work, work) END
    WHERE id = given.id;
END IF;
IF given.queue_key IS NOT NULL THEN
    UPDATE envoi.tasks SET queue_place = (SELECT coalesce(max(queue_place), 0) + 1 FROM envoi.tasks /* INDEXED BY tasks_by_queue_key */ WHERE namespace = given.namespace AND queue_key = given.queue_key
    AND holder IS NOT NULL)
    WHERE id = given.id AND queue_place IS NULL;
END IF;

IF given.guard_epoch IS NOT NULL AND given.snapshot IS NOT NULL THEN
    DELETE FROM envoi.interim_snapshots WHERE task_id = given.id;
    DELETE FROM envoi.entries WHERE task_id = given.id AND kind = 'message' AND input <= coalesce(given.snapshot_inputs, 0);
END IF;
IF given.interim IS NOT NULL THEN
    INSERT INTO envoi.interim_snapshots (task_id, seq, body) VALUES (given.id, given.interim_seq, given.interim)
    ON CONFLICT (task_id) DO UPDATE SET seq = excluded.seq, body = excluded.body;
END IF;
IF given.entries IS NOT NULL THEN
    INSERT INTO envoi.entries (task_id, kind, name, seq, time, input, body)
    SELECT given.id, value ->> 0, value ->> 1, (value ->> 2)::bigint, (value ->> 3)::bigint, (value ->> 4)::integer,
        substr(given.entry_bodies, (value ->> 5)::integer, (value ->> 6)::integer)
    FROM json_array_elements(given.entries::json);
END IF;
IF given.key_digest IS NOT NULL THEN
    INSERT INTO envoi.keys (namespace, digest, content, task_id, turn, expires, keeps_task)
    VALUES (given.namespace, given.key_digest, given.key_content, given.id, given.turn, given.key_expires, given.key_keeps_task)
    ON CONFLICT (namespace, digest) DO UPDATE SET content = excluded.content, task_id = excluded.task_id,
        turn = excluded.turn, expires = excluded.expires, keeps_task = excluded.keeps_task;
END IF;
IF given.alias_name IS NOT NULL THEN
    INSERT INTO envoi.aliases (digest, task_id, name) VALUES (given.alias_digest, given.id, given.alias_name)
ON CONFLICT (digest) DO UPDATE SET task_id = excluded.task_id, name = excluded.name;
END IF;
IF given.webhook_id IS NOT NULL THEN
    INSERT INTO envoi.webhooks (namespace, task_id, id, config, version, cursor, until)
    VALUES (given.namespace, given.id, given.webhook_id, given.webhook_config, given.webhook_version, given.seq - given.event_count, 0)
    ON CONFLICT (task_id, id) DO UPDATE SET config = excluded.config, version = excluded.version, failing_since = NULL,
    due = CASE WHEN webhooks.due IS NOT NULL THEN envoi.clock() END;
END IF;
IF given.event_count > 0 THEN
    INSERT INTO envoi.events (task_id, seq, body, writer) VALUES (given.id, given.seq, given.events, given.me);
END IF;
IF NOT given.hidden AND (given.guard_epoch IS NOT NULL OR given.webhook_id IS NOT NULL) THEN
    IF EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = given.id AND due IS NULL AND cursor < given.seq) THEN
    UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = given.id AND due IS NULL AND cursor < given.seq;
    verdict := 'webhooks_due';
END IF;
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.holders(space text) RETURNS SETOF text
    LANGUAGE sql STABLE ROWS 10
    SET jit TO 'off'
    AS $$
    WITH RECURSIVE holders AS (
        SELECT min(holder) AS name FROM envoi.tasks WHERE namespace = space AND holder IS NOT NULL
        UNION ALL
        SELECT (SELECT min(holder) FROM envoi.tasks WHERE namespace = space AND holder > name)
        FROM holders WHERE name IS NOT NULL
    )
    SELECT name FROM holders WHERE name IS NOT NULL
$$;

CREATE FUNCTION envoi.import_entries_058a1e28(locks text[], all_rows envoi.import_entries_058a1e28_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.import_entries_058a1e28_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
INSERT INTO envoi.entries (task_id, kind, name, seq, time, body, input)
VALUES (given.id, given.kind, given.name, given.seq, given.time, given.body, given.input);
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.import_events_c342fc93(locks text[], all_rows envoi.import_events_c342fc93_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.import_events_c342fc93_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
INSERT INTO envoi.events (task_id, seq, body) VALUES (given.id, given.seq, given.body);
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.import_keys_d6d62232(locks text[], all_rows envoi.import_keys_d6d62232_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.import_keys_d6d62232_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF given.key_digest IS NOT NULL THEN
    INSERT INTO envoi.keys (namespace, digest, content, task_id, turn, expires, keeps_task)
    VALUES (given.namespace, given.key_digest, given.key_content, given.id, given.turn, given.key_expires, given.key_keeps_task)
    ON CONFLICT (namespace, digest) DO UPDATE SET content = excluded.content, task_id = excluded.task_id,
        turn = excluded.turn, expires = excluded.expires, keeps_task = excluded.keeps_task;
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.import_start_6b5056d8(locks text[], all_rows envoi.import_start_6b5056d8_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.import_start_6b5056d8_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id) THEN
    DELETE FROM envoi.tasks WHERE id = given.id;
END IF;
DELETE FROM envoi.events WHERE task_id = given.id;
DELETE FROM envoi.entries WHERE task_id = given.id;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.import_tasks_e57697f8(locks text[], all_rows envoi.import_tasks_e57697f8_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.import_tasks_e57697f8_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF given.snapshot IS NOT NULL THEN
    INSERT INTO envoi.tasks (
        id, namespace, caller, tenant, context_id, created, updated, state, seq, turn, epoch, holder, hidden,
        wake_at, queue_key, queue_place, inputs, is_closing, skill, queued_at, log_until , snapshot_seq, snapshot, work
    ) VALUES (
        given.id, given.namespace, given.caller, given.tenant, given.context_id, given.created, given.updated, given.state, given.seq, given.turn, given.epoch, given.holder, given.hidden,
        given.wake_at, given.queue_key, given.queue_place, given.inputs, given.is_closing, given.skill, CASE WHEN given.holder = '' THEN envoi.clock() END,
        envoi.clock() + given.log_grace , given.snapshot_seq, given.snapshot, given.work
    );
END IF;

IF given.interim IS NOT NULL THEN
    INSERT INTO envoi.interim_snapshots (task_id, seq, body) VALUES (given.id, given.interim_seq, given.interim);
END IF;
IF given.alias_name IS NOT NULL THEN
    INSERT INTO envoi.aliases (digest, task_id, name) VALUES (given.alias_digest, given.id, given.alias_name)
ON CONFLICT (digest) DO UPDATE SET task_id = excluded.task_id, name = excluded.name;
END IF;
IF given.webhook_id IS NOT NULL THEN
    INSERT INTO envoi.webhooks (
        namespace, task_id, id, config, version, cursor, until, due, failing_since, error, failed_at, lost_after
    ) VALUES (
        given.namespace, given.id, given.webhook_id, given.webhook_config, given.webhook_version, given.cursor, given.until, given.due,
        given.failing_since, given.error, given.failed_at, given.lost_after
    );
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.put_webhook(space text, task text, name bytea, body bytea, spoken text, start bigint) RETURNS void
    LANGUAGE sql
    AS $$
    INSERT INTO envoi.webhooks AS old (namespace, task_id, id, config, version, cursor)
    VALUES (space, task, name, body, spoken, start)
    ON CONFLICT (task_id, id) DO UPDATE
    SET config = body, version = spoken, failing_since = NULL, due = CASE WHEN old.due IS NOT NULL THEN envoi.clock() END
$$;

CREATE FUNCTION envoi.put_webhook_c419b03f(locks text[], all_rows envoi.put_webhook_c419b03f_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.put_webhook_c419b03f_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF NOT EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id AND namespace = given.namespace FOR NO KEY UPDATE) THEN
    verdict := 'refused'; EXIT body;
END IF;
IF (SELECT count(*) FROM envoi.webhooks WHERE task_id = given.id AND id <> given.webhook_id) >= given.max_webhooks THEN
    verdict := 'refused'; EXIT body;
END IF;
INSERT INTO envoi.webhooks (namespace, task_id, id, config, version, cursor, until)
SELECT namespace, id, given.webhook_id, given.config, given.version, seq, 0 FROM envoi.tasks WHERE id = given.id
ON CONFLICT (task_id, id) DO UPDATE SET config = excluded.config, version = excluded.version, failing_since = NULL,
    due = CASE WHEN webhooks.due IS NOT NULL THEN envoi.clock() END;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.release_webhook_7bc80cbb(locks text[], all_rows envoi.release_webhook_7bc80cbb_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.release_webhook_7bc80cbb_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = given.id FOR SHARE) THEN
    UPDATE envoi.webhooks SET cursor = given.cursor, holder = NULL,
        failing_since = given.failing_since, error = given.error, failed_at = given.failed_at, lost_after = given.lost_after,
        due = CASE WHEN given.cursor < (SELECT seq FROM envoi.tasks WHERE tasks.id = given.id) THEN envoi.clock() + given.pause END
    WHERE task_id = given.id AND id = given.webhook_id AND holder = given.me;
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE FUNCTION envoi.tasks_deleted() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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

CREATE FUNCTION envoi.trim_log_c9b35698(locks text[], all_rows envoi.trim_log_c9b35698_row[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    given envoi.trim_log_c9b35698_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;

    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
IF EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = given.id AND log_until < envoi.clock() AND NOT EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = tasks.id AND due IS NOT NULL) FOR NO KEY UPDATE SKIP LOCKED
) THEN
    DELETE FROM envoi.events WHERE task_id = given.id AND seq <= (SELECT snapshot_seq FROM envoi.tasks WHERE id = given.id)
        AND NOT EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = given.id AND lost_after < events.seq);
    UPDATE envoi.tasks SET log_until = NULL WHERE id = given.id;
END IF;
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;

    RETURN verdicts;
END $$;

CREATE TABLE envoi.aliases (
    digest text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL COLLATE pg_catalog."C",
    name bytea
);

CREATE TABLE envoi.entries (
    task_id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    "position" bigint NOT NULL,
    name text NOT NULL,
    seq bigint NOT NULL,
    "time" bigint NOT NULL,
    body bytea NOT NULL,
    input integer DEFAULT 0 NOT NULL
);

ALTER TABLE envoi.entries ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME envoi.entries_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE envoi.events (
    task_id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    body bytea NOT NULL,
    writer text
);

CREATE TABLE envoi.format (
    version integer NOT NULL
);

CREATE TABLE envoi.interim_snapshots (
    task_id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    body bytea NOT NULL
);

CREATE TABLE envoi.keys (
    namespace text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL,
    task_id text NOT NULL COLLATE pg_catalog."C",
    turn integer NOT NULL,
    expires bigint NOT NULL,
    keeps_task boolean NOT NULL
);

CREATE TABLE envoi.leases (
    holder text NOT NULL COLLATE pg_catalog."C",
    expires bigint NOT NULL
);

CREATE TABLE envoi.namespaces (
    name text NOT NULL COLLATE pg_catalog."C",
    root text NOT NULL
);

CREATE TABLE envoi.tasks (
    id text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    caller bytea NOT NULL,
    tenant bytea NOT NULL,
    context_id bytea NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    state text NOT NULL,
    seq bigint NOT NULL,
    turn integer NOT NULL,
    epoch integer NOT NULL,
    holder text COLLATE pg_catalog."C",
    hidden boolean NOT NULL,
    writer text,
    log_until bigint,
    snapshot_seq bigint NOT NULL,
    snapshot bytea NOT NULL,
    work bytea,
    wake_at bigint,
    queue_key text COLLATE pg_catalog."C",
    queue_place bigint,
    inputs integer DEFAULT 0 NOT NULL,
    is_closing boolean DEFAULT false NOT NULL,
    skill text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    queued_at bigint,
    write_number bigint
)
WITH (fillfactor='90');

CREATE TABLE envoi.webhooks (
    task_id text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    config bytea NOT NULL,
    version text NOT NULL,
    cursor bigint NOT NULL,
    until bigint DEFAULT 0 NOT NULL,
    due bigint,
    failing_since bigint,
    holder text COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    error bytea,
    failed_at bigint,
    lost_after bigint
);

INSERT INTO envoi.aliases VALUES ('1fd59f9cc7bf1995ac7a8aa59746b1338aa0b23fdbc21df9e7cd505333b8a6c5', '01a2d65d-bead-7cd3-bc76-55e2bcd0710c', '\x616c696173');

INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 1, 'step', 1, 1798892795681250, '\x7b2272756e223a312c226e756d626572223a312c226d6574686f64223a2273746570222c226e616d65223a2273746570222c22617267756d656e7473223a2233326637313638313333616166623331222c22737572726f756e64696e6773223a2264633266396136663763353063356662222c22626567616e223a313739383839323739353638303937312c2276616c7565223a227468656e20227d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 2, 'stream', 4, 1798892795685123, '\x7b2272756e223a312c226e756d626572223a322c226d6574686f64223a2273747265616d222c226e616d65223a2273747265616d222c22617267756d656e7473223a2233326637313638313333616166623331222c22737572726f756e64696e6773223a2264633266396136663763353063356662222c2275706461746573223a332c22626567616e223a313739383839323739353638333431382c2276616c7565223a5b227468656e222c2220225d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 3, 'step', 4, 1798892795712552, '\x7b2272756e223a312c226e756d626572223a332c226d6574686f64223a2273746570222c226e616d65223a2266696c65222c22617267756d656e7473223a2233326637313638313333616166623331222c22737572726f756e64696e6773223a2264633266396136663763353063356662222c2275706461746573223a332c22626567616e223a313739383839323739353730333433312c2276616c7565223a7b2275726c223a22687474703a2f2f6167656e742e6578616d706c652f66696c65732f65383736356637643561336364643562383162633837656437666466623136666564623766393037316162643839303533393264376133302f7768656e2e7478743f657870697265733d31373938383936333936267369676e61747572653d3436393130346261343836336364393938323031386237316163616133396465222c2266696c656e616d65223a227768656e2e747874222c226d6564696154797065223a22746578742f706c61696e227d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 4, 'call', 4, 1798892795720808, '\x7b2272756e223a312c226e756d626572223a342c226d6574686f64223a2263616c6c222c226e616d65223a2268656c706572222c22617267756d656e7473223a2238623366363232316538303031653265222c2275706461746573223a332c22626567616e223a313739383839323739353731383636342c2270726f6772657373223a7b226167656e74223a2268656c706572222c226d6573736167655f6964223a2230316132643635642d623734362d376338312d613266382d393838356530393065376263222c22636f6e746578745f6964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22626567616e223a313739383839323739353731383637367d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b768-7c95-91f2-0d5448ce9fd8', 'step', 5, 'ask', 1, 1798892795775214, '\x7b2272756e223a312c226e756d626572223a312c226d6574686f64223a2261736b222c226e616d65223a2266663061656339346335336331653339222c22626567616e223a313739383839323739353737353139322c2270726f6772657373223a7b22646561646c696e65223a6e756c6c7d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 6, 'call', 4, 1798892795776241, '\x7b2272756e223a312c226e756d626572223a342c226d6574686f64223a2263616c6c222c226e616d65223a2268656c706572222c22617267756d656e7473223a2238623366363232316538303031653265222c2275706461746573223a332c22626567616e223a313739383839323739353731383636342c2270726f6772657373223a7b226167656e74223a2268656c706572222c226d6573736167655f6964223a2230316132643635642d623734362d376338312d613266382d393838356530393065376263222c22636f6e746578745f6964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22626567616e223a313739383839323739353731383637362c227461736b5f6964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438227d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 7, 'call', 4, 1798892795779738, '\x7b2272756e223a312c226e756d626572223a342c226d6574686f64223a2263616c6c222c226e616d65223a2268656c706572222c22617267756d656e7473223a2238623366363232316538303031653265222c2275706461746573223a332c22626567616e223a313739383839323739353731383636342c2276616c7565223a7b226265666f7265223a6e756c6c2c227461736b223a7b226964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3737363434345a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623734362d376338312d613266382d393838356530393065376263222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a227468656e227d5d7d2c7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d5d7d2c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d2c2274657874223a22416e643f227d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'step', 8, 'ask', 4, 1798892795781028, '\x7b2272756e223a312c226e756d626572223a352c226d6574686f64223a2261736b222c226e616d65223a2234623062333131366239353635313162222c2275706461746573223a332c22626567616e223a313739383839323739353738313031342c2270726f6772657373223a7b22646561646c696e65223a6e756c6c7d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 'step', 9, 'step', 1, 1798892795787005, '\x7b2272756e223a312c226e756d626572223a312c226d6574686f64223a2273746570222c226e616d65223a226669727374222c22617267756d656e7473223a2233326637313638313333616166623331222c22737572726f756e64696e6773223a2264633266396136663763353063356662222c22626567616e223a313739383839323739353738363734312c2276616c7565223a227468656e227d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 'error', 10, 'f97fb4efb56a', 1, 1798892795789154, '\x7b2273756d6d617279223a2252756e74696d654572726f723a2049742062726f6b65222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e202046696c65205c227372632f656e766f692f5f656e67696e652f68616e646c6572732e70795c222c206c696e652035302c20696e205f63616c6c5f68616e646c65725c6e2020202061776169742073657276696365732e6167656e742e5f6578656375746528436f6e7465787428617474656d7074292c205461736b5570646174657228617474656d707429295c6e202046696c65205c227372632f656e766f692f5f6167656e74732f6167656e742e70795c222c206c696e65203330302c20696e205f657865637574655c6e2020202072657475726e2061776169742073656c662e5f736b696c6c735b736b696c6c5f69645d2e72756e286374782c206374782e5f7475726e2e66697273745f6d6573736167652829295c6e20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5c6e202046696c65205c227372632f656e766f692f5f6167656e74732f736b696c6c732e70795c222c206c696e652037362c20696e2072756e5c6e2020202061776169742072756e5f66756e6374696f6e2863616c6c2c2028292c206374782e5f7475726e2c2069735f6173796e633d73656c662e5f69735f6173796e632c2074616b65735f7363616c6172733d54727565295c6e202046696c65205c227372632f656e766f692f5f6167656e74732f66756e6374696f6e732e70795c222c206c696e652035332c20696e2072756e5f66756e6374696f6e5c6e20202020726573756c74203d20617761697420726573756c745c6e202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5c6e202046696c65205c2274657374732f746573745f73616d706c65732e70795c222c206c696e652037352c20696e2062726f6b656e5c6e2020202072616973652052756e74696d654572726f72285c2249742062726f6b655c22295c6e52756e74696d654572726f723a2049742062726f6b655c6e227d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 'restart', 11, '', 1, 1798892795789720, '\x7b22776f726b223a7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a226c6f63616c686f7374222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d623738382d373565382d623366382d323633313739316236326436222c22636f6e74656e742d6c656e677468223a22323532227d2c22636f6e66696775726174696f6e223a7b7d2c22626173655f75726c223a22687474703a2f2f6167656e742e6578616d706c65227d2c22626567756e223a747275652c22636865636b706f696e74223a312c22736b696c6c223a2262726f6b656e222c2272756e223a7b226964223a312c227475726e223a312c2273686f776e223a7b226265666f7265223a302c227761735f7175696574223a747275657d7d7d2c2271756575655f6b6579223a223838643239633065613431656532633361326263643165653130653632396563227d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 'step', 12, 'wait_for', 1, 1798892795794764, '\x7b2272756e223a312c226e756d626572223a312c226d6574686f64223a22776169745f666f72222c226e616d65223a226c617465222c22626567616e223a313739383839323739353739343735322c2270726f6772657373223a7b22646561646c696e65223a6e756c6c7d7d', 0);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 'signal', 13, '', 1, 1798892795802694, '\x7b226e616d65223a226561726c79222c2276616c7565223a7b226e223a393030373139393235343734303939332c226e6f7468696e67223a6e756c6c2c2274657874223a224e554c205c753030303020e4bda0e5a5bd227d7d', 1);
INSERT INTO envoi.entries OVERRIDING SYSTEM VALUE VALUES ('01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 'message', 14, '', 1, 1798892795819408, '\x7b226d657373616765223a7b226d6573736167654964223a2230316132643635642d623739632d373038622d393539632d653037326464656266663137222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c227461736b4964223a2230316132643635642d623739312d373531632d386664622d616434366336326563646234222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22756e72656164227d5d7d7d', 2);

INSERT INTO envoi.events VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3636363032335a227d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 2, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a227468656e20227d5d7d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 4, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a227468656e227d5d7d2c22617070656e64223a747275657d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a2220227d5d7d2c22617070656e64223a747275657d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b768-7c95-91f2-0d5448ce9fd8', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3735323431325a227d7d7d', '01a2d65d-b74c-7204-9545-85c0372cb001.51aaee72/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b768-7c95-91f2-0d5448ce9fd8', 2, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3737363434345a227d7d7d', '01a2d65d-b74c-7204-9545-85c0372cb001.51aaee72/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 6, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22227d5d7d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738362d373331652d623261662d653436613161326530366338222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22486f77206d616e793f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22696e7465676572227d7d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3738323132355a227d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3738353432355a227d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 2, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c22737461747573223a7b227374617465223a225441534b5f53544154455f4641494c4544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738642d373837312d623461632d386563663239633235646132222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c227461736b4964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22546865206167656e74206661696c65642e205265666572656e63653a20663937666234656662353661227d5d2c226d65746164617461223a7b227265666572656e6365223a22663937666234656662353661227d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3738393733365a227d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d623739312d373531632d386664622d616434366336326563646234222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3739333338375a227d7d7d', '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be3e-7cb9-b701-901532c76628', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3530333132315a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be3e-7cb9-b701-901532c76628', 6, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a2266696e6973686564227d5d7d7d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c226172746966616374223a7b2261727469666163744964223a2261727469666163742d312d31222c227061727473223a5b7b2264617461223a7b226e223a393030373139393235343734303939332c226e6f7468696e67223a6e756c6c2c2274657874223a224e554c205c753030303020e4bda0e5a5bd227d7d5d7d2c226c6173744368756e6b223a747275657d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c226172746966616374223a7b2261727469666163744964223a2261727469666163742d312d32222c227061727473223a5b7b22726177223a224150383d227d5d7d2c226c6173744368756e6b223a747275657d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22227d5d7d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3532383735375a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be5c-790f-b075-3fba1760787e', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533323736315a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be5c-790f-b075-3fba1760787e', 2, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d626535642d376137622d383166372d303763316231373563343866222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a225768696368206f6e653f227d5d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533333730305a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be5f-7a4d-8d7e-7e35730af85c', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533353938395a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be5f-7a4d-8d7e-7e35730af85c', 4, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a226b65796564227d5d7d7d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22227d5d7d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533363737375a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be63-7c2d-a20a-125f7b641066', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533393235395a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-be63-7c2d-a20a-125f7b641066', 4, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a226e6f74696679696e67227d5d7d7d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22227d5d7d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3534303935365a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-bead-7cd3-bc76-55e2bcd0710c', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3631333236345a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-bead-7cd3-bc76-55e2bcd0710c', 4, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22616c6961736564227d5d7d7d7d0a7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22227d5d7d2c22617070656e64223a747275652c226c6173744368756e6b223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3631343633365a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-beb1-72a5-a537-842cdb895772', 1, '\x7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3631373431385a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-beb1-72a5-a537-842cdb895772', 2, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a226b65707420227d5d7d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');
INSERT INTO envoi.events VALUES ('01a2d65d-beb1-72a5-a537-842cdb895772', 4, '\x7b226172746966616374557064617465223a7b227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c226172746966616374223a7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22756e646f6e65227d5d7d2c22617070656e64223a747275657d7d0a7b22737461747573557064617465223a7b227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d626562632d376633662d623662342d303064616363333731353731222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22536c656570696e67227d5d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3632383936375a227d7d7d', '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10');

INSERT INTO envoi.format VALUES (2);

INSERT INTO envoi.keys VALUES ('durable sample', '93a74e65819ffdd45ac52bebcb3836c5f117f71e2d909006c54845acc2922c16', 'ba5e588fef7f14f8e7085a46653cccc036f6471be5b65bcb1fdde7f4a780b132', '01a2d65d-b711-76ea-828e-bd9513c8b5ec', 1, 8106092795654174, false);
INSERT INTO envoi.keys VALUES ('durable sample/helper', 'fbbd1c2d074a1f92c65f7cb47edb42ae9203b12191d6199a1695a8b5b608c13a', '29318d6edb55c88cb1b02ba9ce628fcc7b8fa8c78c981ca634985daf2a88bbd0', '01a2d65d-b768-7c95-91f2-0d5448ce9fd8', 1, 8106092795752142, true);
INSERT INTO envoi.keys VALUES ('durable sample', '9a916704d859d1aaf279b908db2466bdb5c8d56969446b832c4c28c32f4e16e1', 'e44f647fb8399b26e2558396ce71f9e313cd7417a9afcb8f69712bc500931cf2', '01a2d65d-b789-7e00-9077-04ea21dda99b', 1, 8106092795784520, false);
INSERT INTO envoi.keys VALUES ('durable sample', 'b6db885f8541cbea59c864849e5da64248b15a94f7751ee1d2a73151f2803811', '177afd75af34e4099fba25bdb694ebe00d8e0f0ce81d38ebf418e36946745efe', '01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 1, 8106092795792760, false);
INSERT INTO envoi.keys VALUES ('durable sample', '01a2d65d-b793-73e5-b7d0-d8ed37d363df', '', '01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 0, 1798893395795389, false);
INSERT INTO envoi.keys VALUES ('durable sample', '88e9d18e1c434382d3b3c4be35f57577a49fa9b52dff7869ee2d8b4544538c5b', 'ff279d158a297292e9437c44c84083466999b08d4dbc1e737d4eb5ad2632455f', '01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 1, 8106092795807740, false);
INSERT INTO envoi.keys VALUES ('durable sample', '8da5f19626749ae80e57afb7c1ea8acd52553c1370c0490769a77e766af19b5a', '8a3645e9fdc540655cee295f3312a22dbdf75e0cc3fd6b003f3b1162f9e61844', '01a2d65d-b7b0-7521-94c2-453d6779f7bc', 1, 8106092795823831, false);
INSERT INTO envoi.keys VALUES ('sample', '09e2fb22656b325be4873a1049cb2b9a5753f7f34b3f005beceaa32063987f4f', 'cc664fb1656e53329a853489159c584d8faa17699e2eea42a2876b925a65c962', '01a2d65d-be3e-7cb9-b701-901532c76628', 1, 8106092797502901, false);
INSERT INTO envoi.keys VALUES ('sample', '7387fe76f35c82e819c9aca786bf66ff3a0083d9278025f17ce4b386346e176f', 'c0db66d81b42635d983d8ff2206b7eb1e9836ae9a907c8ec1fc564b191eb226f', '01a2d65d-be5c-790f-b075-3fba1760787e', 1, 8106092797532567, false);
INSERT INTO envoi.keys VALUES ('sample', 'c75562dc669cb29983f7995c117013ce7ab41a8e72dbfee9826b4767d43ead3d', '6826264c0fb8ddb560475d170157d028fba7189973710445bcfd211971dd6b89', '01a2d65d-be5f-7a4d-8d7e-7e35730af85c', 1, 8106092797535890, true);
INSERT INTO envoi.keys VALUES ('sample', '34bb1fa3087c871c3fc143ff2ddba3083c74a4573a37581ed41ecf09c7e8e344', 'd0adbbeed3d55a8ea3a51d2005033853e6ed3d82621c398d9a8d2a375a0ddbd3', '01a2d65d-be63-7c2d-a20a-125f7b641066', 1, 8106092797539051, false);
INSERT INTO envoi.keys VALUES ('sample', '62db50e5d7359a6a50a563def816a9a5adb025568461c1409fbb22774bf91ed3', 'bb0830052d1402a04d69ee2d637826d81c15c7444f9f14b7052bbd75fba384d0', '01a2d65d-beb1-72a5-a537-842cdb895772', 1, 8106092797617323, false);

INSERT INTO envoi.leases VALUES ('01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892807402315);

INSERT INTO envoi.namespaces VALUES ('durable sample', 'durable sample');
INSERT INTO envoi.namespaces VALUES ('durable sample/helper', 'durable sample');
INSERT INTO envoi.namespaces VALUES ('sample', 'sample');

INSERT INTO envoi.tasks VALUES ('01a2d65d-b711-76ea-828e-bd9513c8b5ec', 'durable sample', '\x', '\x', '\x30316132643635642d623731312d373230642d623634362d373266633339633861346265', 1798892795665840, 1798892795782125, 'TASK_STATE_INPUT_REQUIRED', 6, 1, 1, NULL, false, '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10', 1798892855782329, 6, '\x7b226964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738362d373331652d623261662d653436613161326530366338222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22486f77206d616e793f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22696e7465676572227d7d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3738323132355a227d2c22617274696661637473223a5b7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a227468656e207468656e20227d5d7d5d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623730302d376635392d393430622d646637643138303139356536222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2264617461223a7b22616d6f756e74223a2231322e3530227d7d5d2c226d65746164617461223a7b22736b696c6c4964223a22706175736564227d2c22657874656e73696f6e73223a5b2275726e3a656e766f693a736b696c6c733a7631225d7d2c7b226d6573736167654964223a2230316132643635642d623738362d373331652d623261662d653436613161326530366338222c22636f6e746578744964223a2230316132643635642d623731312d373230642d623634362d373266633339633861346265222c227461736b4964223a2230316132643635642d623731312d373665612d383238652d626439353133633862356563222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22486f77206d616e793f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22696e7465676572227d7d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a226c6f63616c686f7374222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d623730352d373265352d623335362d643731383765376563333039222c22636f6e74656e742d6c656e677468223a22323638227d2c22636f6e66696775726174696f6e223a7b7d2c22626173655f75726c223a22687474703a2f2f6167656e742e6578616d706c65227d2c226c696e6b73223a7b2230316132643635642d623734362d376338312d613266382d393838356530393065376263223a7b227461736b5f6964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c227475726e223a312c226167656e74223a2268656c706572222c2269735f6c6f63616c223a747275652c22636f6e746578745f6964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764227d7d2c22636865636b706f696e74223a342c22736b696c6c223a22706175736564222c2272756e223a7b226964223a312c227475726e223a312c2273686f776e223a7b2275706461746573223a332c226265666f7265223a342c227761735f7175696574223a747275657d2c227175657374696f6e223a352c2269735f706175736564223a747275657d7d', NULL, NULL, NULL, 0, false, 'paused', NULL, 10);
INSERT INTO envoi.tasks VALUES ('01a2d65d-b768-7c95-91f2-0d5448ce9fd8', 'durable sample/helper', '\x', '\x', '\x30316132643635642d623734362d376434312d383533392d396335353765643666643764', 1798892795752194, 1798892795776444, 'TASK_STATE_INPUT_REQUIRED', 2, 1, 1, NULL, false, '01a2d65d-b74c-7204-9545-85c0372cb001.51aaee72/10', 1798892855777927, 2, '\x7b226964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3737363434345a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623734362d376338312d613266382d393838356530393065376263222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a227468656e227d5d7d2c7b226d6573736167654964223a2230316132643635642d623738302d373137372d623839662d643638316465306531636436222c22636f6e746578744964223a2230316132643635642d623734362d376434312d383533392d396335353765643666643764222c227461736b4964223a2230316132643635642d623736382d376339352d393166322d306435343438636539666438222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22416e643f227d5d2c226d65746164617461223a7b22656e766f69536368656d61223a7b2274797065223a22737472696e67227d7d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a226c6f63616c686f7374222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a22746578742f6576656e742d73747265616d222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a2230316132643635642d623734362d376338312d613266382d393838356530393065376263222c22636f6e74656e742d6c656e677468223a22323437227d2c22636f6e66696775726174696f6e223a7b7d2c22626173655f75726c223a22687474703a2f2f6167656e742e6578616d706c65227d2c22636865636b706f696e74223a312c2272756e223a7b226964223a312c227475726e223a312c2273686f776e223a7b226265666f7265223a302c227761735f7175696574223a747275657d2c227175657374696f6e223a312c2269735f706175736564223a747275657d7d', NULL, NULL, NULL, 0, false, '', NULL, 3);
INSERT INTO envoi.tasks VALUES ('01a2d65d-b789-7e00-9077-04ea21dda99b', 'durable sample', '\x', '\x', '\x30316132643635642d623738392d373233312d626165612d653062646662353861633663', 1798892795785303, 1798892795789736, 'TASK_STATE_FAILED', 2, 1, 1, NULL, false, '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10', 1798892855790032, 2, '\x7b226964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c22737461747573223a7b227374617465223a225441534b5f53544154455f4641494c4544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d623738642d373837312d623461632d386563663239633235646132222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c227461736b4964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a22546865206167656e74206661696c65642e205265666572656e63653a20663937666234656662353661227d5d2c226d65746164617461223a7b227265666572656e6365223a22663937666234656662353661227d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3738393733365a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623738372d373435652d623635302d323336663538636463386133222c22636f6e746578744964223a2230316132643635642d623738392d373233312d626165612d653062646662353861633663222c227461736b4964223a2230316132643635642d623738392d376530302d393037372d303465613231646461393962222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2264617461223a7b7d7d5d2c226d65746164617461223a7b22736b696c6c4964223a2262726f6b656e227d2c22657874656e73696f6e73223a5b2275726e3a656e766f693a736b696c6c733a7631225d7d5d7d', NULL, NULL, NULL, NULL, 0, false, 'broken', NULL, 13);
INSERT INTO envoi.tasks VALUES ('01a2d65d-b7b0-7521-94c2-453d6779f7bc', 'durable sample', '\x', '\x', '\x30316132643635642d623739312d373762352d386163662d623230333463356233313835', 1798892795824431, 1798892795824431, 'TASK_STATE_SUBMITTED', 0, 1, 1, '', false, '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10', NULL, 0, '\x7b226964223a2230316132643635642d623762302d373532312d393463322d343533643637373966376263222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c22737461747573223a7b227374617465223a225441534b5f53544154455f5355424d4954544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3832343433315a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623761662d373730372d613365642d643938373666363463336233222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c227461736b4964223a2230316132643635642d623762302d373532312d393463322d343533643637373966376263222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2264617461223a7b7d7d5d2c226d65746164617461223a7b22736b696c6c4964223a22717565756564227d2c22657874656e73696f6e73223a5b2275726e3a656e766f693a736b696c6c733a7631225d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a226c6f63616c686f7374222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d623761662d373131642d383265312d646336366538666261386139222c22636f6e74656e742d6c656e677468223a22333237227d2c22636f6e66696775726174696f6e223a7b2272657475726e496d6d6564696174656c79223a747275657d2c22626173655f75726c223a22687474703a2f2f6167656e742e6578616d706c65227d2c22736b696c6c223a22717565756564227d', NULL, 'e006ae327f666c4d2cdde9044483423c', 2, 0, false, 'queued', NULL, 18);
INSERT INTO envoi.tasks VALUES ('01a2d65d-b791-751c-8fdb-ad46c62ecdb4', 'durable sample', '\x', '\x', '\x30316132643635642d623739312d373762352d386163662d623230333463356233313835', 1798892795793274, 1798892795793387, 'TASK_STATE_WORKING', 1, 1, 3, '', false, '01a2d65d-b6c0-7f7d-81b0-14d028c497c6.db6bb4c8/10', NULL, 1, '\x7b226964223a2230316132643635642d623739312d373531632d386664622d616434366336326563646234222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c22737461747573223a7b227374617465223a225441534b5f53544154455f574f524b494e47222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33352e3739333338375a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d623739302d373963322d623733312d633530613933316265376464222c22636f6e746578744964223a2230316132643635642d623739312d373762352d386163662d623230333463356233313835222c227461736b4964223a2230316132643635642d623739312d373531632d386664622d616434366336326563646234222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2264617461223a7b7d7d5d2c226d65746164617461223a7b22736b696c6c4964223a227369676e616c6c6564227d2c22657874656e73696f6e73223a5b2275726e3a656e766f693a736b696c6c733a7631225d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a226c6f63616c686f7374222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d623739302d373732332d626337382d353138626261653063646234222c22636f6e74656e742d6c656e677468223a22323739227d2c22636f6e66696775726174696f6e223a7b2272657475726e496d6d6564696174656c79223a747275657d2c22626173655f75726c223a22687474703a2f2f6167656e742e6578616d706c65227d2c22636865636b706f696e74223a312c22736b696c6c223a227369676e616c6c6564222c2272756e223a7b226964223a312c227475726e223a312c2273686f776e223a7b226265666f7265223a302c227761735f7175696574223a747275657d2c2269735f706175736564223a747275652c227369676e616c73223a5b226c617465225d7d7d', 4611686018427387904, 'e006ae327f666c4d2cdde9044483423c', 1, 2, false, 'signalled', 1798892795831629, 19);
INSERT INTO envoi.tasks VALUES ('01a2d65d-be3e-7cb9-b701-901532c76628', 'sample', '\x', '\x', '\x30316132643635642d626533652d376664312d613831322d393137646333323361616566', 1798892797502947, 1798892797528757, 'TASK_STATE_COMPLETED', 6, 1, 1, NULL, false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892857529016, 6, '\x7b226964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3532383735375a227d2c22617274696661637473223a5b7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a2266696e6973686564227d5d7d2c7b2261727469666163744964223a2261727469666163742d312d31222c227061727473223a5b7b2264617461223a7b226e223a393030373139393235343734303939332c226e6f7468696e67223a6e756c6c2c2274657874223a224e554c205c753030303020e4bda0e5a5bd227d7d5d7d2c7b2261727469666163744964223a2261727469666163742d312d32222c227061727473223a5b7b22726177223a224150383d227d5d7d5d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626532372d373462642d393136642d343735653236353365393234222c22636f6e746578744964223a2230316132643635642d626533652d376664312d613831322d393137646333323361616566222c227461736b4964223a2230316132643635642d626533652d376362392d623730312d393031353332633736363238222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2266696e6973686564227d2c7b2264617461223a7b226e223a393030373139393235343734303939332c226e6f7468696e67223a6e756c6c2c2274657874223a224e554c205c753030303020e4bda0e5a5bd227d7d2c7b22726177223a224150383d227d5d7d5d7d', NULL, NULL, NULL, NULL, 0, false, '', NULL, 2);
INSERT INTO envoi.tasks VALUES ('01a2d65d-be5c-790f-b075-3fba1760787e', 'sample', '\x', '\x', '\x30316132643635642d626535632d373639652d623535322d656135366165303732646536', 1798892797532622, 1798892797533700, 'TASK_STATE_INPUT_REQUIRED', 2, 1, 1, NULL, false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892857533885, 2, '\x7b226964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c22737461747573223a7b227374617465223a225441534b5f53544154455f494e5055545f5245515549524544222c226d657373616765223a7b226d6573736167654964223a2230316132643635642d626535642d376137622d383166372d303763316231373563343866222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a225768696368206f6e653f227d5d7d2c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533333730305a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626535622d373461352d613434612d313634326230656162363663222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a2277616974696e67227d5d7d2c7b226d6573736167654964223a2230316132643635642d626535642d376137622d383166372d303763316231373563343866222c22636f6e746578744964223a2230316132643635642d626535632d373639652d623535322d656135366165303732646536222c227461736b4964223a2230316132643635642d626535632d373930662d623037352d336662613137363037383765222c22726f6c65223a22524f4c455f4147454e54222c227061727473223a5b7b2274657874223a225768696368206f6e653f227d5d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a223132372e302e302e313a3432303439222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d626535622d376636302d396331372d323535353535383866396666222c22636f6e74656e742d6c656e677468223a22313930227d2c22636f6e66696775726174696f6e223a7b7d7d2c227374617465223a7b2276616c756573223a7b226e223a393030373139393235343734303939332c226e6f7468696e67223a6e756c6c2c2274657874223a224e554c205c753030303020e4bda0e5a5bd227d7d2c22626567756e223a747275652c2269735f77616974696e67223a747275657d', NULL, NULL, NULL, 0, false, '', NULL, 4);
INSERT INTO envoi.tasks VALUES ('01a2d65d-be5f-7a4d-8d7e-7e35730af85c', 'sample', '\x', '\x', '\x30316132643635642d626535662d373131342d623462312d623438373138336362343931', 1798892797535914, 1798892797536777, 'TASK_STATE_COMPLETED', 4, 1, 1, NULL, false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892857536946, 4, '\x7b226964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3533363737375a227d2c22617274696661637473223a5b7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a226b65796564227d5d7d5d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626535662d373261362d613066632d396434346433646165323633222c22636f6e746578744964223a2230316132643635642d626535662d373131342d623462312d623438373138336362343931222c227461736b4964223a2230316132643635642d626535662d376134642d386437652d376533353733306166383563222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226b65796564227d5d7d5d7d', NULL, NULL, NULL, NULL, 0, false, '', NULL, 6);
INSERT INTO envoi.tasks VALUES ('01a2d65d-be63-7c2d-a20a-125f7b641066', 'sample', '\x', '\x', '\x30316132643635642d626536332d376336632d613639662d396439656332323230383132', 1798892797539194, 1798892797540956, 'TASK_STATE_COMPLETED', 4, 1, 1, NULL, false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892857575655, 4, '\x7b226964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3534303935365a227d2c22617274696661637473223a5b7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a226e6f74696679696e67227d5d7d5d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626536322d376432382d383032362d306466616165613061393434222c22636f6e746578744964223a2230316132643635642d626536332d376336632d613639662d396439656332323230383132222c227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226e6f74696679696e67227d5d7d5d7d', NULL, NULL, NULL, NULL, 0, false, '', NULL, 8);
INSERT INTO envoi.tasks VALUES ('01a2d65d-bead-7cd3-bc76-55e2bcd0710c', 'sample', '\x', '\x', '\x30316132643635642d626561642d376232392d393739612d323230616331633030626638', 1798892797613171, 1798892797614636, 'TASK_STATE_COMPLETED', 4, 1, 1, NULL, false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', 1798892857614848, 4, '\x7b226964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c22737461747573223a7b227374617465223a225441534b5f53544154455f434f4d504c45544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3631343633365a227d2c22617274696661637473223a5b7b2261727469666163744964223a22746578742d31222c227061727473223a5b7b2274657874223a22616c6961736564227d5d7d5d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626561622d376330332d393166642d636434316461613139646264222c22636f6e746578744964223a2230316132643635642d626561642d376232392d393739612d323230616331633030626638222c227461736b4964223a2230316132643635642d626561642d376364332d626337362d353565326263643037313063222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a22616c6961736564227d5d7d5d7d', NULL, NULL, NULL, NULL, 0, false, '', NULL, 10);
INSERT INTO envoi.tasks VALUES ('01a2d65d-beb1-72a5-a537-842cdb895772', 'sample', '\x', '\x', '\x30316132643635642d626562312d376232332d383531342d646538663034303132356633', 1798892797617348, 1798892797628967, 'TASK_STATE_WORKING', 4, 1, 1, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', false, '01a2d65d-bdb7-787c-859e-e1a65faea56d.af2bdbe1/10', NULL, 0, '\x7b226964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c22737461747573223a7b227374617465223a225441534b5f53544154455f5355424d4954544544222c2274696d657374616d70223a22323032372d30312d30325431323a32363a33372e3631373334385a227d2c22686973746f7279223a5b7b226d6573736167654964223a2230316132643635642d626562302d373137392d613461362d623561353435653634326132222c22636f6e746578744964223a2230316132643635642d626562312d376232332d383531342d646538663034303132356633222c227461736b4964223a2230316132643635642d626562312d373261352d613533372d383432636462383935373732222c22726f6c65223a22524f4c455f55534552222c227061727473223a5b7b2274657874223a226f727068616e227d5d7d5d7d', '\x7b2272657175657374223a7b2263616c6c6572223a7b7d2c2268656164657273223a7b22686f7374223a223132372e302e302e313a3432303439222c226163636570742d656e636f64696e67223a22677a69702c206465666c617465222c22636f6e6e656374696f6e223a226b6565702d616c697665222c22757365722d6167656e74223a22707974686f6e2d6874747078322f322e31382e34222c22616363657074223a226170706c69636174696f6e2f6a736f6e222c226132612d76657273696f6e223a22312e30222c22636f6e74656e742d74797065223a226170706c69636174696f6e2f6a736f6e222c22782d7472616365223a2237222c226964656d706f74656e63792d6b6579223a22656e766f692d72657472792d30316132643635642d626562302d376235312d613738322d656239383664656633616234222c22636f6e74656e742d6c656e677468223a22323437227d2c226d65746164617461223a7b2266726f6d223a227468652063616c6c6572227d2c22636f6e66696775726174696f6e223a7b2272657475726e496d6d6564696174656c79223a747275657d7d2c227374617465223a7b2273746570223a2274776f227d2c22626567756e223a747275652c22636865636b706f696e74223a322c2273746174655f6265666f7265223a7b7d7d', NULL, NULL, NULL, 0, false, '', NULL, 14);

INSERT INTO envoi.webhooks VALUES ('01a2d65d-be63-7c2d-a20a-125f7b641066', '\x686f6f6b', '\x7b226964223a22686f6f6b222c227461736b4964223a2230316132643635642d626536332d376332642d613230612d313235663762363431303636222c2275726c223a22687474703a2f2f3132372e302e302e313a33363038352f222c22746f6b656e223a22746f6b656e227d', '1.0', 0, 1, 1798892798002249, 1798892797576848, NULL, 'sample', '\x273132372e302e302e313a3336303835272063616e6e6f7420626520726561636865643a2027526561644572726f7227', 1798892797820308, NULL);

SELECT pg_catalog.setval('envoi.entries_position_seq', 14, true);

ALTER TABLE ONLY envoi.aliases
    ADD CONSTRAINT aliases_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY envoi.aliases
    ADD CONSTRAINT aliases_task_id_key UNIQUE (task_id);

ALTER TABLE ONLY envoi.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (task_id, kind, "position");

ALTER TABLE ONLY envoi.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (task_id, seq);

ALTER TABLE ONLY envoi.interim_snapshots
    ADD CONSTRAINT interim_snapshots_pkey PRIMARY KEY (task_id);

ALTER TABLE ONLY envoi.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (namespace, digest);

ALTER TABLE ONLY envoi.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (holder);

ALTER TABLE ONLY envoi.namespaces
    ADD CONSTRAINT namespaces_pkey PRIMARY KEY (name);

ALTER TABLE ONLY envoi.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);

ALTER TABLE ONLY envoi.webhooks
    ADD CONSTRAINT webhooks_pkey PRIMARY KEY (task_id, id);

CREATE INDEX entries_by_reference ON envoi.entries USING btree (name) WHERE (kind = 'error'::text);

CREATE INDEX keys_by_expiry ON envoi.keys USING btree (expires);

CREATE INDEX keys_by_task ON envoi.keys USING btree (task_id);

CREATE INDEX tasks_at_rest ON envoi.tasks USING btree (namespace, updated) WHERE (holder IS NULL);

CREATE INDEX tasks_by_context ON envoi.tasks USING btree (context_id, created);

CREATE INDEX tasks_by_owner ON envoi.tasks USING btree (namespace, caller, tenant, updated, id) INCLUDE (state) WHERE (NOT hidden);

CREATE INDEX tasks_by_queue_key ON envoi.tasks USING btree (namespace, queue_key, queue_place) WHERE ((queue_key IS NOT NULL) AND (holder IS NOT NULL));

CREATE INDEX tasks_by_skill ON envoi.tasks USING btree (namespace, skill, state, updated, id) WHERE (skill <> ''::text);

CREATE INDEX tasks_by_state ON envoi.tasks USING btree (namespace, state, updated, id) WHERE ((holder = ''::text) OR ((holder IS NULL) AND (state <> 'TASK_STATE_COMPLETED'::text)));

CREATE INDEX tasks_held ON envoi.tasks USING btree (namespace, holder, updated) WHERE (holder IS NOT NULL);

CREATE INDEX tasks_hidden ON envoi.tasks USING btree (namespace, caller, updated, id) WHERE hidden;

CREATE INDEX tasks_queued ON envoi.tasks USING btree (namespace, caller, updated, id) WHERE ((holder = ''::text) AND (wake_at IS NULL));

CREATE INDEX tasks_sleeping ON envoi.tasks USING btree (namespace, wake_at) WHERE (wake_at IS NOT NULL);

CREATE INDEX tasks_with_log ON envoi.tasks USING btree (namespace, log_until) WHERE (log_until IS NOT NULL);

CREATE INDEX webhooks_due ON envoi.webhooks USING btree (namespace, due) WHERE (due IS NOT NULL);

CREATE INDEX webhooks_held ON envoi.webhooks USING btree (namespace, holder) WHERE (holder IS NOT NULL);

CREATE INDEX webhooks_in_trouble ON envoi.webhooks USING btree (namespace, task_id) WHERE ((failing_since IS NOT NULL) OR (lost_after IS NOT NULL));

CREATE TRIGGER tasks_deleted AFTER DELETE ON envoi.tasks REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION envoi.tasks_deleted();
