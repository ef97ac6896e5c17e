"""`server.admin`: an Admin that finds its way to a server's store, whether that server is running or not."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from .._admin.admin import Admin, AdminTarget
from .._admin.family import Family, Member
from .._admin.files import StoredFiles
from .._engine.engine import Engine
from .._engine.files.library import scope_of
from .._stores.custom.adapter import TaskStoreAdapter
from .lifecycle import Lifecycle


class ServerAdmin(Admin):
    """An Admin that opens itself when it is first used.

    While the server runs, the store stays open until that stops. While it is stopped, the store is open only during
    calls. On a shared store this has connections of its own, so that a long count holds up no request.
    """

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._target = None
        self._engine: Engine | None = None  # `_target` was opened while this engine ran.
        self._target_while_stopped: AdminTarget | None = None
        self._calls_while_stopped = 0
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """It stays open until its server stops."""

    async def _close(self) -> None:
        async with self._opening:
            if self._engine is not None and not self._engine.loop.is_closed():
                await super().__aexit__()
            self._engine = None

    @contextlib.asynccontextmanager
    async def _opened(self, *, may_start: bool = True) -> AsyncIterator[AdminTarget]:
        lifecycle = self._lifecycle
        if lifecycle.running() or (may_start and not lifecycle.is_stopped):
            engine = await lifecycle.engine()
            async with self._opening:
                if self._target is None or self._engine is not engine:
                    self._target = await self._open()
                    self._engine = engine
                opened = self._target
            yield opened
        else:
            async with self._opened_while_stopped() as opened:
                yield opened

    @contextlib.asynccontextmanager
    async def _opened_while_stopped(self) -> AsyncIterator[AdminTarget]:
        """Open the store for this call, since nobody would close it later.

        Calls share it, as a folder opens only once.
        """
        async with self._opening:
            if self._target_while_stopped is None:
                self._target_while_stopped = await self._open()
            opened = self._target_while_stopped
            self._calls_while_stopped += 1
        try:
            yield opened
        finally:
            self._calls_while_stopped -= 1
            if not self._calls_while_stopped:
                self._target_while_stopped = None
                async with self._opening:
                    await opened.family.aclose()

    async def _open(self) -> AdminTarget:
        lifecycle = self._lifecycle
        store = lifecycle.store
        settings = lifecycle.settings
        if store.shared:
            family = Family(store.sibling(), settings.namespace)
        elif isinstance(store, TaskStoreAdapter) and not lifecycle.running():
            family = Family(store.reopened(), settings.namespace)
        else:
            family = _FamilyInProcess(lifecycle)
        await family.open()
        return AdminTarget(family, StoredFiles(settings.files.blobs, settings.namespace), knows_files=True)


class _FamilyInProcess(Family):
    """For a store that only one process can have open. It uses the store objects of the server and its children."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        super().__init__(lifecycle.store, lifecycle.settings.namespace)
        self._lifecycle = lifecycle

    async def open(self) -> None:
        """The server has opened its store."""

    async def member(self, name: str) -> Member:
        lifecycle = self._lifecycle
        if name != self.name:
            child = lifecycle.children.named(name.removeprefix(f"{self.name}/"))
            if child is None:  # The program no longer has that agent, so no engine will open its namespace.
                return await super().member(name)
            lifecycle = child._lifecycle
        engine = lifecycle.running() if self._lifecycle.is_stopped else await lifecycle.engine()
        server_id = "" if lifecycle.store.durable else lifecycle.settings.files.server_id
        return Member(name, lifecycle.store, scope_of(name, server_id), engine)

    async def _names(self) -> list[str]:
        called = [f"{self.name}/{name}" for name in self._lifecycle.children.servers]
        return sorted({*await super()._names(), *called})
