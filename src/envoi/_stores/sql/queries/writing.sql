-- The statements that change a task.

-- name: terminal
('TASK_STATE_COMPLETED', 'TASK_STATE_FAILED', 'TASK_STATE_CANCELED', 'TASK_STATE_REJECTED')

-- name: refuse_if_key_in_use
IF :key_digest IS NOT NULL THEN
    IF EXISTS (SELECT 1 FROM envoi.keys WHERE namespace = :namespace AND digest = :key_digest AND expires > envoi.clock())
    THEN
        RETURN 'refused';
    END IF;
END IF;

-- name: save_key
IF :key_digest IS NOT NULL THEN
    INSERT INTO envoi.keys (namespace, digest, content, task_id, turn, expires, keeps_task)
    VALUES (:namespace, :key_digest, :key_content, :id, :turn, :key_expires, :key_keeps_task)
    ON CONFLICT (namespace, digest) DO UPDATE SET content = excluded.content, task_id = excluded.task_id,
        turn = excluded.turn, expires = excluded.expires, keeps_task = excluded.keeps_task;
END IF;

-- name: refuse_unless_guard_holds
-- The epoch shuts out a process that lost the task, and the seq one that missed a cancel or a rival's message.
-- The number shuts out a repeat, and a first try that arrives after its repeat.
-- After a failover that lost an event, a cancel can have that event's seq. So a task that has ended takes only the
-- writes of its cleanup, which keep its state and have no events.
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = :id AND epoch = :guard_epoch AND seq = :guard_seq
        AND (state NOT IN {terminal} OR (state = :state AND :event_count = 0))
        AND NOT coalesce(writer = :me AND write_number >= :number, false)
    FOR NO KEY UPDATE
) THEN
    -- Its events show a repeat even if others have written to the task since.
    RETURN CASE WHEN EXISTS (SELECT 1 FROM envoi.tasks WHERE id = :id AND writer = :me AND write_number >= :number)
        OR EXISTS (SELECT 1 FROM envoi.events WHERE task_id = :id AND seq = :seq AND writer = :me AND body = :events)
        THEN 'repeated' ELSE 'refused' END;
END IF;

-- name: save_events
INSERT INTO envoi.events (task_id, seq, body, writer) VALUES (:id, :seq, :events, :me);

-- name: make_webhooks_due
IF EXISTS (SELECT 1 FROM envoi.webhooks WHERE task_id = :id AND due IS NULL AND cursor < :seq) THEN
    UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = :id AND due IS NULL AND cursor < :seq;
    verdict := 'webhooks_due';
END IF;

-- name: commit_chunks
-- A row is a `Write` that has events and changes nothing else. It sets no column of the task that an index has, and
-- its rows are a fifth as wide as those of `commit_writes`, whose verdicts it gives.
PROCEDURE (
    me text, number bigint, id text, state text, seq bigint, event_count integer, events bytea,
    guard_epoch integer, guard_seq bigint
)
{refuse_unless_guard_holds}
UPDATE envoi.tasks SET seq = :seq, writer = :me, write_number = :number WHERE id = :id;
{save_events}
{make_webhooks_due}

-- name: commit_steps
-- A row is a `Write` that has one step's record and changes nothing else. Leaving the task's row as it is saves a
-- quarter of the time, at the price of not knowing a repeat. See `Write.is_only_steps`.
PROCEDURE (id text, epoch integer, seq bigint, kind text, name text, time bigint, body bytea)
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks WHERE id = :id AND epoch = :epoch AND seq = :seq AND state NOT IN {terminal}
    FOR NO KEY UPDATE
) THEN
    RETURN 'refused';
END IF;
INSERT INTO envoi.entries (task_id, kind, name, seq, time, body) VALUES (:id, :kind, :name, :seq, :time, :body);

-- name: commit_writes
-- A row is one `Write`. The verdict is 'refused', 'repeated', 'webhooks_due' or NULL.
PROCEDURE (
    namespace text, me text, max_webhooks integer, log_grace bigint, number bigint,
    id text, caller bytea, tenant bytea, context_id bytea, created bigint, updated bigint, state text,
    seq bigint, turn integer, epoch integer, holder text, hidden boolean, wake_at bigint, queue_key text, inputs integer,
    is_closing boolean, skill text, is_over boolean, work bytea, event_count integer, events bytea,
    guard_epoch integer, guard_seq bigint, snapshot_seq bigint, snapshot bytea,
    must_be_first boolean, snapshot_inputs integer, interim_seq bigint, interim bytea, entries text, entry_bodies bytea,
    key_digest text, key_content text, key_expires bigint, key_keeps_task boolean,
    alias_name bytea, alias_digest text, alias_replaces text,
    webhook_id bytea, webhook_config bytea, webhook_version text
)
IF :guard_epoch IS NULL THEN
    -- Nobody else makes a task with this id.
    IF EXISTS (SELECT 1 FROM envoi.tasks WHERE id = :id) THEN
        RETURN 'repeated';
    END IF;
END IF;
IF :guard_epoch IS NOT NULL THEN
    {refuse_unless_guard_holds}
END IF;
{refuse_if_key_in_use}
IF :alias_name IS NOT NULL THEN
    IF ({aliased_task}) <> :alias_replaces THEN
        RETURN 'refused';
    END IF;
END IF;
IF :webhook_id IS NOT NULL THEN
    {refuse_unless_room_for_webhook}
END IF;
IF :must_be_first THEN
    IF EXISTS (SELECT 1 FROM {in_line}) THEN
        RETURN 'refused';
    END IF;
END IF;

IF :guard_epoch IS NULL THEN
    INSERT INTO envoi.tasks (
        id, namespace, caller, tenant, context_id, created, updated, state, seq, turn, epoch, holder, hidden,
        wake_at, queue_key, inputs, is_closing, skill, writer, write_number, log_until {content_columns}
    ) VALUES (
        :id, :namespace, :caller, :tenant, :context_id, :created, :updated, :state, :seq, :turn, :epoch, :holder, :hidden,
        :wake_at, :queue_key, :inputs, :is_closing, :skill, :me, :number,
        CASE WHEN :holder IS NULL AND :event_count > 0 THEN envoi.clock() + :log_grace END {content_values}
    );
END IF;
IF :guard_epoch IS NOT NULL THEN
    UPDATE envoi.tasks SET
        updated = :updated, state = :state, seq = :seq, turn = :turn, epoch = :epoch, holder = :holder, hidden = :hidden,
        wake_at = CASE WHEN inputs = :inputs OR :wake_at IS NULL THEN :wake_at WHEN :holder IS NULL THEN 0 END,
        queue_key = :queue_key, queue_place = CASE WHEN :queue_key IS NOT NULL THEN queue_place END,
        is_closing = :is_closing, queued_at = CASE WHEN :holder = '' THEN envoi.clock() END,
        writer = :me, write_number = :number,
        log_until = CASE WHEN :holder IS NULL THEN envoi.clock() + :log_grace END {content_assignments}
    WHERE id = :id;
END IF;
IF :queue_key IS NOT NULL THEN
    -- Writes with one key take turns, so a task that is committed later can never get a place further ahead.
    UPDATE envoi.tasks SET queue_place = (SELECT coalesce(max(queue_place), 0) + 1 FROM {in_line})
    WHERE id = :id AND queue_place IS NULL;
END IF;
{save_content}
IF :guard_epoch IS NOT NULL AND :snapshot IS NOT NULL THEN
    DELETE FROM envoi.interim_snapshots WHERE task_id = :id;
    DELETE FROM envoi.entries WHERE task_id = :id AND kind = 'message' AND input <= coalesce(:snapshot_inputs, 0);
END IF;
IF :interim IS NOT NULL THEN
    INSERT INTO envoi.interim_snapshots (task_id, seq, body) VALUES (:id, :interim_seq, :interim)
    ON CONFLICT (task_id) DO UPDATE SET seq = excluded.seq, body = excluded.body;
END IF;
IF :entries IS NOT NULL THEN
    -- Each is a list of its kind, name, seq, time and input, and of the start and length of its body.
    INSERT INTO envoi.entries (task_id, kind, name, seq, time, input, body)
    SELECT :id, value ->> 0, value ->> 1, (value ->> 2)::bigint, (value ->> 3)::bigint, (value ->> 4)::integer,
        substr(:entry_bodies, (value ->> 5)::integer, (value ->> 6)::integer)
    FROM json_array_elements(:entries::json);
END IF;
{save_key}
IF :alias_name IS NOT NULL THEN
    {save_alias};
END IF;
IF :webhook_id IS NOT NULL THEN
    INSERT INTO envoi.webhooks (namespace, task_id, id, config, version, cursor, until)
    VALUES (:namespace, :id, :webhook_id, :webhook_config, :webhook_version, :seq - :event_count, 0)
    {or_replace_webhook};
END IF;
IF :event_count > 0 THEN
    {save_events}
END IF;
IF NOT :hidden AND (:guard_epoch IS NOT NULL OR :webhook_id IS NOT NULL) THEN
    {make_webhooks_due}
END IF;

-- name: cancel_or_fail
-- See `Store.end`. It keeps `writer`, so that the holder's last write is still known for a repeat. A process of
-- format 1 is the exception: if it found its name beside the new seq, it would take this event for its own write.
PROCEDURE (namespace text, id text, epoch integer, state text, event bytea, updated bigint, adopter text)
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks
    WHERE id = :id AND namespace = :namespace AND state NOT IN {terminal} AND epoch = coalesce(:epoch, epoch)
    FOR NO KEY UPDATE
) THEN
    RETURN 'refused';
END IF;
UPDATE envoi.tasks SET
    state = :state, updated = :updated, seq = seq + 1, hidden = false, wake_at = NULL, log_until = NULL,
    holder = CASE WHEN holder <> '' THEN holder ELSE :adopter END,
    epoch = CASE WHEN holder <> '' THEN epoch ELSE epoch + 1 END,
    writer = CASE WHEN writer LIKE {name_since_format_2} THEN writer END
WHERE id = :id;
INSERT INTO envoi.events (task_id, seq, body) SELECT id, seq, :event FROM envoi.tasks WHERE id = :id;
UPDATE envoi.webhooks SET due = envoi.clock() WHERE task_id = :id AND due IS NULL;

-- name: append_input
-- See `Store.append`. It moves neither the epoch nor the seq, so the holder's guard still holds.
PROCEDURE (
    namespace text, id text, kind text, body bytea, max_inputs integer,
    turn integer, key_digest text, key_content text, key_expires bigint, key_keeps_task boolean
)
IF NOT EXISTS (
    SELECT 1 FROM envoi.tasks
    WHERE id = :id AND namespace = :namespace AND state NOT IN {terminal} AND inputs < :max_inputs
        AND (:kind = 'signal' OR (state IN ('TASK_STATE_SUBMITTED', 'TASK_STATE_WORKING') AND NOT is_closing))
    FOR NO KEY UPDATE
) THEN
    RETURN 'refused';
END IF;
{refuse_if_key_in_use}
UPDATE envoi.tasks SET inputs = inputs + 1 WHERE id = :id;
IF :kind = 'signal' THEN
    UPDATE envoi.tasks SET {awake} WHERE id = :id AND wake_at IS NOT NULL;
END IF;
INSERT INTO envoi.entries (task_id, kind, name, seq, time, body, input)
SELECT id, :kind, '', seq, envoi.clock(), :body, inputs FROM envoi.tasks WHERE id = :id;
{save_key}
