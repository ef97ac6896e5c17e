"""The engine's own state for a task. Its JSON is part of every stored format."""

from typing import Literal

import msgspec
from msgspec import Raw

from .._agents.port import Link, TurnRequest
from .._protocol.tasks import TaskState

NO_STATE = Raw(b"{}")
ABSENT = Raw()  # msgspec leaves a field out only if it is this very object.
NO_MESSAGE = -1  # In place of an answer's place in the history, after `Server.resume` without one.


class Shown(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Where in a run the task's checkpoint lies. See `_engine/durable/replaying.py`."""

    updates: int = 0  # How many the handler had made.
    before: int | None = None  # The position of the outcome that it was handed next, if that marks the place.
    was_quiet: bool = False  # No branch was busy.


class Run(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A run that has made a durable call, and has not ended."""

    id: int  # The seq of the newest event at its first such call.
    # These four are as of its beginning.
    turn: int
    state: Raw = NO_STATE
    artifacts: int = 0
    last_artifact: str = ""
    shown: Shown
    question: int | None = None  # The number of the call whose question was shown last.
    answer: int | None = None  # Where the answer to it is in the history, until it has been read.
    is_paused: bool = False
    # These three say what ends that pause, besides an answer.
    wake_at: int | None = None
    signals: list[str] = []
    polls: bool = False  # It waits for a child, so any waking is a reason to look.


class Extent(msgspec.Struct):
    """How many messages and artifacts a task had at some moment."""

    messages: int
    artifacts: int


class Work(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that another process needs to carry on with a task."""

    request: TurnRequest
    state: Raw = NO_STATE
    links: dict[str, Link] = {}  # A delegation's by its agent's name or address, and a call's by its message's id.
    message: int | None = 0  # Where the turn's message is in the history. `Server.resume` may give none.
    begun: bool = False  # The handler may have run.
    handed_over: bool = False  # It was then stopped on purpose, which uses up no retry.
    attempt: int = 1
    crashes: int = 0
    finished: bool = False  # The task ended in its own turn with remote tasks to cancel. No cancel hook is owed.
    cleanups: int = 0  # How often a process has claimed the ended task to clean up after it.
    # These three are as of the last checkpoint.
    checkpoint: int = 0  # The seq of the newest event.
    artifacts: int = 0  # How many ids this turn has made up.
    last_artifact: str = ""
    # The rest is new in format 2.
    skill: str = ""
    run: Run | None = None
    signals_read: dict[str, int] = {}  # How many of each name.
    unread: list[int] = []  # Where the messages of the inbox are in the history.
    history_seen: int = 0  # How much of the history has been searched for those.
    reruns: int = 0  # How often this turn's handler has been called again for them.
    before_rerun: Extent | None = None  # What the task had when the last of those calls began.
    # A retry goes back to where the handler began on its message. These two say what the task had then.
    artifacts_before: int = 0
    state_before: Raw = ABSENT  # It is left out unless a checkpoint has changed `state`.
    is_waiting: bool = False  # The handler itself has ended its turn, to wait for input or authorization.
    # These two are for the metric of the time to a turn's first output.
    turn_began: int = 0  # The first turn has the time at which the task was made.
    has_output: bool = False


class Beginning(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The body of an entry of the kind ATTEMPT. A task's very first attempt has none, to keep a send cheap."""

    turn: int
    attempt: int = 1
    cause: Literal["message", "wake", "crash", "stop"]
    messages: int  # How many the history had by then.
    # These two are for a new turn: the state in which the one before it ended, and when.
    waited_in: TaskState | None = None
    waited_since: int | None = None


class Restart(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The body of an entry of the kind RESTART."""

    work: Work  # As the task left it, but without the caller's token.
    queue_key: str | None = None
    causes: list[int] = []  # The numbers of the calls that raised the exception which ended it.
