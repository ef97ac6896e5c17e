"""What connects a turn with the request that began it."""

import asyncio
import contextvars

from .._protocol.errors import A2AError


class Origin:
    """What a turn tells the request that began it.

    The request waits on the two futures. A turn that was claimed from the store has one that nobody waits on.
    """

    __slots__ = ("activated", "answered", "context", "decided", "error", "is_waiting_to_show", "result")

    def __init__(self, loop: asyncio.AbstractEventLoop, *, hidden: bool) -> None:
        self.activated: list[str] = []  # The extensions that the handler confirms.
        self.context: contextvars.Context | None = None  # For the handler, if it starts apart from the request.
        self.is_waiting_to_show = False  # The request will show the task as soon as it is committed.
        self.result: bytes | None = None  # The task at the turn's end, once that is committed.
        self.error: A2AError | None = None
        # This is done when there is a result or an error, or when the task goes on without this turn.
        self.answered: asyncio.Future[None] = loop.create_future()
        # This is done then too, or earlier, when it is known that the answer will not be a bare message.
        self.decided = loop.create_future() if hidden else self.answered

    def for_later(self) -> "Origin":
        """An origin for the turn that will claim this one's task.

        Its handler then runs as if the request had started it.
        """
        later = Origin(self.answered.get_loop(), hidden=False)
        later.activated, later.context = self.activated, contextvars.copy_context()
        return later

    def decide(self) -> None:
        """Tell the request that the task may be shown."""
        if self.decided is not self.answered and not self.decided.done():
            self.decided.set_result(None)

    def answer(self) -> None:
        """Tell the request that it has nothing more to wait for here."""
        if not self.answered.done():
            self.answered.set_result(None)
        if not self.decided.done():
            self.decided.set_result(None)
