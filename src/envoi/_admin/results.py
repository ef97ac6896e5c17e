"""What `Admin` returns. `envoi admin --json` prints these as they are."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from .._protocol.ids_and_times import from_micros
from .._protocol.tasks import Task, TaskState
from .._stores.records import Head


class TaskSummary(Struct, kw_only=True, frozen=True):
    """A task in a list, without its messages and output.

    Attributes:
        id: The task's id.
        state: The state of its status.
        caller: The id of its caller. The anonymous caller's is empty.
        tenant: The tenant that its request named, or the empty string.
        context_id: The id of its context.
        skill: The id of the skill that it was made for, or the empty string.
        created: When it was made.
        updated: The time of its status.
        cursor: Give it to `Admin.list_tasks` as `after` to list what follows this task.
    """

    id: str
    state: TaskState
    caller: str
    tenant: str
    context_id: str
    skill: str
    created: datetime
    updated: datetime
    cursor: str


class Moment(Struct, kw_only=True, frozen=True):
    """One thing that has happened to a task.

    Attributes:
        time: When it began. None for a message whose time is not kept, such as one for an inbox.
        kind: "message", "turn", "status", "signal", "error", or the method of a durable call, such as "step".
        name: Who sent the message, the state, the signal's or the call's name, or the error's reference.
        value: A message's text, a signal's or a call's value, or a turn's `turn`, `attempt` and `cause`.
        seconds: How long a call took. None until it has an outcome.
        tries: How often a step's function was called.
        error: Why a call or the handler failed, in a line.
        traceback: The same in full.
    """

    time: datetime | None
    kind: str
    name: str = ""
    value: Any = None
    seconds: float | None = None
    tries: int = 1
    error: str = ""
    traceback: str = ""


class Wait(Struct, kw_only=True, frozen=True):
    """Something that a task waits for.

    Attributes:
        kind: "slot" is room on a replica, and "line" is an earlier task of its context under `when_busy`.
        name: The question, the signal's or the sleep's name, or the id of the child or the earlier task.
        until: When the wait ends by itself, if it ever does.
    """

    kind: Literal["answer", "authorization", "signal", "sleep", "child", "slot", "line"]
    name: str = ""
    until: datetime | None = None


class Child(Struct, kw_only=True, frozen=True):
    """A task that another has called or delegated to.

    Attributes:
        agent: The name of the agent, or the address of a remote one that has no name.
        task_id: The id of the child's task. It is empty until the agent has answered, and for a direct reply.
        state: Its state. For a remote child it is the last that is recorded, or None if none is.
    """

    agent: str
    task_id: str
    state: TaskState | None


class Webhook(Struct, kw_only=True, frozen=True):
    """How one of a task's webhooks is doing.

    Attributes:
        id: The config's.
        host: Where it posts to. The rest of its URL may be a secret. It is empty if the config is encrypted.
        state: "given_up" means that it has lost events, which `Admin.retry_webhooks` sends again.
        next_try: When it is due, if it has anything to send.
        last_error: What went wrong last, even if all is well now.
        last_error_at: When that was.
    """

    id: str
    host: str
    state: Literal["delivered", "pending", "failing", "given_up"]
    next_try: datetime | None
    last_error: str
    last_error_at: datetime | None


class Story(TaskSummary, kw_only=True, frozen=True):
    """All that is known of a task.

    Attributes:
        namespace: A child's is its parent's, a slash and its own agent's name.
        task: As its caller sees it.
        timeline: What has happened, in order.
        waits: What it waits for now.
        children: The tasks that it has called.
        webhooks: One for each push notification config.
        retry_of: The id of the task that this one is a retry of, if any.
        retried_as: The id of its own retry, if any.
    """

    namespace: str
    task: Task
    timeline: list[Moment]
    waits: list[Wait]
    children: list[Child]
    webhooks: list[Webhook]
    retry_of: str | None
    retried_as: str | None


class Stats(Struct, kw_only=True, frozen=True):
    """What a namespace has in its store now.

    Attributes:
        tasks: How many there are.
        states: How many of them are in each state, by its name in lower case, such as "input-required".
        skills: The same for each skill. Tasks without one are under "".
        running: The tasks that a replica is working on.
        queued: Those that wait for room.
        paused: Those that wait for a time, a signal or a child.
        longest_wait: For how many seconds the oldest queued one has waited.
        webhooks_pending: The webhooks with events to deliver.
        webhooks_failing: Those of them whose last try failed.
        webhooks_given_up: The webhooks that have lost events.
        replicas: The processes that serve the namespace.
    """

    tasks: int
    states: dict[str, int]
    skills: dict[str, dict[str, int]]
    running: int
    queued: int
    paused: int
    longest_wait: float
    webhooks_pending: int
    webhooks_failing: int
    webhooks_given_up: int
    replicas: int


class Erasure(Struct, kw_only=True, frozen=True):
    """How much `Admin.erase` has deleted or, in a dry run, would delete.

    Attributes:
        tasks: The number of tasks, with their children and retries.
        unfinished: How many of those had not ended.
        files: The number of stored files that nothing else holds.
    """

    tasks: int
    unfinished: int
    files: int


def summary_of(head: Head) -> TaskSummary:
    """The summary of the task with this head. `filters.py` reads its cursor."""
    return TaskSummary(
        id=head.id,
        state=head.state,
        caller=head.caller,
        tenant=head.tenant,
        context_id=head.context_id,
        skill=head.skill,
        created=from_micros(head.created),
        updated=from_micros(head.updated),
        cursor=f"{head.updated}.{head.id}",
    )
