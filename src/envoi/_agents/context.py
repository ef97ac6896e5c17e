"""What a handler knows about its turn."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any, TypeVar

from .._protocol.content import Message, Part, data_in, files_in
from .._protocol.protojson import copied
from .._protocol.requests import SendMessageConfiguration
from .._protocol.tasks import Task
from .port import Caller, TurnPort

T = TypeVar("T")


class Context:
    """One turn's message, task and memory. Envoi makes it; a handler receives it.

    Everything read from it is the handler's own copy, so changing it changes nothing stored. The exception is
    `state`, which is there to be changed.
    """

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @cached_property
    def message(self) -> Message:
        """The message that began this turn. It has no parts after `Server.resume` without a message."""
        return copied(self._turn.message)

    @property
    def text(self) -> str:
        """The message's text parts, one to a line."""
        return self._turn.message.text

    @property
    def data(self) -> Any:
        """The value of the message's last data part, or None."""
        return data_in(self.message.parts)

    @property
    def files(self) -> list[Part]:
        """The message's file parts, whether they hold bytes or a URL."""
        return files_in(self.message.parts)

    @property
    def task_id(self) -> str:
        return self._turn.task.id

    @property
    def context_id(self) -> str:
        return self._turn.task.context_id

    @property
    def task(self) -> Task:
        """The task as it stands, with its history."""
        return copied(self._turn.task)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The request's metadata. The message has its own, in `message.metadata`."""
        return copied(self._turn.request.metadata)

    @cached_property
    def configuration(self) -> SendMessageConfiguration:
        return copied(self._turn.request.configuration) or SendMessageConfiguration()

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers, in any letter case, less those that look like credentials."""
        return _Headers(self._turn.request.headers)

    @cached_property
    def caller(self) -> Caller:
        return self._turn.caller()

    @property
    def tenant(self) -> str:
        return self._turn.tenant

    @property
    def extensions(self) -> "_Extensions":
        """The set of extension URIs that the caller asked for, with `activate(uri)` to confirm one."""
        return _Extensions(self._turn)

    @property
    def state(self) -> dict[str, Any]:
        """JSON kept with the task. It is saved at a checkpoint and with the status that ends a turn."""
        return self._turn.state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        self._turn.state = value

    @property
    def attempt(self) -> int:
        """1, or more when this turn is being run again after a crash or a restart."""
        return self._turn.attempt

    @property
    def is_cancelled(self) -> bool:
        """Whether a caller canceled the task. A shutdown does not count."""
        return self._turn.cancelled

    async def checkpoint(self) -> None:
        """Commit `state` and the output so far. A rerun of this turn starts from here."""
        await self._turn.checkpoint()

    async def related_tasks(self) -> list[Task]:
        """The tasks named in the message's `reference_task_ids`, leaving out those that cannot be found."""
        return await self._turn.related_tasks()

    async def conversation(self, *, limit: int | None = None) -> list[Task]:
        """The earlier tasks of this context, oldest first.

        Args:
            limit: Read only so many of the most recent. Without it, each turn of a long chat reads all before it.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise ValueError(f"limit must be 0 or more, or None, not {limit!r}")
        return await self._turn.conversation(limit)

    @property
    def sync(self) -> "_Blocking":
        """The awaited methods without `await`, for plain handlers: `ctx.sync.checkpoint()`."""
        return _Blocking(self._turn)


class _Blocking:
    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    def checkpoint(self) -> None:
        self._wait(self._turn.checkpoint())

    def related_tasks(self) -> list[Task]:
        return self._wait(self._turn.related_tasks())

    def conversation(self, *, limit: int | None = None) -> list[Task]:
        return self._wait(Context(self._turn).conversation(limit=limit))

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        if asyncio._get_running_loop() is self._turn.loop:
            call.close()
            raise RuntimeError("ctx.sync is for plain handlers. In an async one, await the method on ctx.")
        return asyncio.run_coroutine_threadsafe(call, self._turn.loop).result()


class _Headers(Mapping[str, str]):
    def __init__(self, lowercase: dict[str, str]) -> None:
        self._values = lowercase

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class _Extensions(Set[str]):
    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @property
    def requested(self) -> list[str]:
        """The URIs, in the caller's order."""
        return list(self._turn.request.extensions)

    def activate(self, uri: str) -> bool:
        """Tell the caller that an extension is in use. False, and no effect, if it was not asked for."""
        if uri in self and uri not in self._turn.activated:
            self._turn.activated.append(uri)
        return uri in self

    def __contains__(self, uri: object) -> bool:
        return uri in self._turn.request.extensions

    def __iter__(self) -> Iterator[str]:
        return iter(self._turn.request.extensions)

    def __len__(self) -> int:
        return len(self._turn.request.extensions)

    @classmethod
    def _from_iterable(cls, items: Iterable[T]) -> set[T]:
        return set(items)  # what `&` and `|` return
