"""The protocol's operations and the life of a task, on any store. It knows no HTTP server.

A task is a *head* and a *log* of events in a store (see `_stores/records.py`). Each message that it takes begins a
*turn*, and each try at running that turn's handler is an *attempt*. One process at a time *holds* a task. Each of the
holder's writes is guarded by the task's *epoch*, which rises when it changes hands, so a former holder can write
nothing more.

`engine.py` builds the parts and maps each operation to its method. From there, follow these two paths.

**A send**

1. `sending.py` checks the request, and `screening.py` its skill and the agent's hooks. `admission.py` makes a `Turn`.
2. `scheduler.py` gives the turn a slot, or else has it written to the store's queue.
3. `turn.py` takes it through the table in `phases.py`, and `handlers.py` calls the author's code. That starts
   before the task's first commit, unless the message has an idempotency key or answers a question.
4. Each update passes the rules in `attempt.py` and `output.py`, and is gathered by the `TaskLog` of `log.py`.
5. `Journal._commit`, in `journal.py`, takes one write from every log that has one and calls `Store.commit`. This is
   where a send is committed. A caller is shown no task before that. Only a bare reply needs no commit.
6. `TaskLog.committed` publishes the events to the streams of `feeds.py`, and tells the turn. After its last write, that
   answers the caller.

**A lease that runs out**, because its process has died or is frozen

1. In every process, the loop `Scheduler._requeue` calls `Store.requeue`. That finds the dead holder,
   and puts its tasks back into the queue with a higher epoch. `_stores/sql/__init__.py` says how.
2. `Scheduler._claim` claims such a task, and `loading.py` reads its record.
3. `recovery.plan_for` decides what is owed. If the handler had begun, that counts as a crash: the task fails if the
   agent has no `retries` left, and otherwise `recovery.roll_back` takes it back to its checkpoint for another attempt.
   `probation.py` holds it back while it may be too large, or may be what killed the process.
4. If the old holder comes back, its next write is refused, or its poll shows the higher epoch. Its turn then goes
   through the phase CHECKING and is dropped, which cancels the handler.

**The rest**, as you need it

- Other operations: `reading.py` (get, list, subscribe), `canceling.py` with `endings.py`, and `appending.py` with
  `signals.py` (signals and inbox messages). `webhooks/` has push notifications.
- A request: `call.py`, `checks.py`, `permissions.py`, `idempotency.py`, `aliases.py`, `busy.py`, and `origin.py`, by
  which it waits for its turn.
- Durable calls: `durable/`, with `branches.py`, `inputs.py` and `pauses.py`.
- What else a handler reaches: `other_tasks.py` and `chat_history.py` (other tasks), `resources.py`, and `files/`.
- Waiting for a slot: `queue.py` and `fairness.py`.
- What is stored: `records.py` decodes it, and `failures.py`, `audit.py` and `retries.py` are for operators.
- Support: `settings.py`, `services.py`, `supervisor.py` (background loops), `health.py`, `measuring.py`, and
  `network.py` with `targets.py` (connections to addresses that callers choose).
"""
