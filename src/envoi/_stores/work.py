"""The engine's own state for an unfinished task. Its JSON is part of every stored format."""

import msgspec
from msgspec import Raw

from .._agents.port import Link, TurnRequest

NO_STATE = Raw(b"{}")


class Work(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that another process needs to carry on with a task."""

    request: TurnRequest
    state: Raw = NO_STATE
    links: dict[str, Link] = {}  # By the remote agent's name or address.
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
