"""The durable calls as a handler's Context reaches them."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from ..._protocol.content import Message
from ..._protocol.conversion import Content
from . import questions, steps, streams, waits

if TYPE_CHECKING:
    from ..attempt import Attempt


class DurableCalls:
    """Implements `DurablePort`."""

    def __init__(self, attempt: "Attempt") -> None:
        self._run_for = attempt.run_for

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        retries: int,
        timeout: float | None,
        annotation: Any,
    ) -> Coroutine[Any, Any, Any]:
        return steps.step(self._run_for("step", name), name, function, args, retries, timeout, annotation)

    def stream(self, name: str, function: Callable[..., Any], args: Sequence[Any]) -> AsyncGenerator[Any, None]:
        return streams.stream(self._run_for("stream", name), name, function, args)

    def ask(self, question: Content | Message, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]:
        return questions.ask(self._run_for("ask"), question, annotation, timeout)

    def wait_for(self, name: str, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]:
        return waits.wait_for(self._run_for("wait_for", name), name, annotation, timeout)

    def sleep(self, seconds: float, name: str) -> Coroutine[Any, Any, None]:
        return waits.sleep(self._run_for("sleep", name), seconds, name)

    def inbox(self) -> Coroutine[Any, Any, list[Message]]:
        return waits.inbox(self._run_for("inbox"))
