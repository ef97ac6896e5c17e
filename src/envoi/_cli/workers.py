"""Several processes on one listening socket, kept alive by the one that started them."""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .._logs import logger
from .._server.lifecycle import on_stop_signal
from .._server.ports import Ports

if TYPE_CHECKING:
    from .metrics import Workers

_RESTART_SECONDS = 0.5


class Supervisor:
    """Each worker has a lifeline: it sends a byte once it serves, and stops gracefully when our end closes.

    So workers also stop if this process is killed, and a Ctrl-C that reaches them all is not taken for a second one.
    """

    def __init__(
        self, arguments: list[str], ports: Ports, watched: Path | None, patience: float, metrics: "Workers | None"
    ) -> None:
        """`patience` is how long a worker may take to stop. One whose event loop is blocked never hears the request."""
        self._metrics = metrics
        self._patience = patience
        self._watched = watched
        self._changed = asyncio.Event()
        self._arguments = arguments
        self._ports = ports
        self._lifelines: dict[socket.socket, asyncio.Event] = {}  # Each event is set when its worker is dismissed.
        self._stopping = asyncio.Event()
        self._failed = False

    async def run(self, count: int, on_ready: Callable[[], None]) -> bool:
        """False if a worker could not start."""
        with on_stop_signal(self._stop, share=False):
            watching = asyncio.ensure_future(self._watch())
            # One first, so that a store which cannot be opened is reported once.
            workers = [await self._launch()]
            workers += await asyncio.gather(*(self._launch() for _ in range(count - 1)))
            if not self._stopping.is_set():
                on_ready()
            await asyncio.gather(*workers)
            watching.cancel()
        return not self._failed

    def _stop(self) -> None:
        self._stopping.set()
        self._changed.set()
        self._ports.close()
        self._dismiss_workers()

    async def _watch(self) -> None:
        before = None
        while self._watched is not None:
            now = await asyncio.to_thread(_sources, self._watched)
            if before not in (None, now):
                logger.info("A file has changed. Reloading.")
                self._changed.set()
                self._changed = asyncio.Event()
                self._dismiss_workers()
            before = now
            await asyncio.sleep(0.25)

    def _dismiss_workers(self) -> None:
        for lifeline, dismissed in self._lifelines.items():
            dismissed.set()
            with contextlib.suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)

    async def _launch(self) -> asyncio.Task[None]:
        ready = asyncio.Event()
        keeper = asyncio.ensure_future(self._keep_alive(ready))
        keeper.add_done_callback(lambda _: ready.set())
        await ready.wait()
        return keeper

    async def _keep_alive(self, ready: asyncio.Event) -> None:
        while not self._stopping.is_set():
            changed = self._changed
            code = await self._run_worker(ready)
            if self._stopping.is_set():
                return
            # A change can end the first worker before it is ready, and that is no failure to start.
            if self._watched is not None and (ready.is_set() or changed.is_set()):
                await changed.wait()  # code that fails to start will not do better until it is edited
                continue
            if not ready.is_set():
                self._failed = True
                self._stop()
                return
            logger.warning("A worker ended with code %d, and is started again", code)
            await asyncio.sleep(_RESTART_SECONDS)

    async def _run_worker(self, ready: asyncio.Event) -> int:
        ours, theirs = socket.socketpair()
        with ours:
            dismissed = self._lifelines[ours] = asyncio.Event()
            with theirs, self._metrics_line() as metrics:
                descriptors = [0 if sock is None else sock.fileno() for sock in (theirs, *self._ports, metrics)]
                command = sys.executable, "-P", "-m", "envoi", *self._arguments, "--as-worker", *map(str, descriptors)
                process = await asyncio.create_subprocess_exec(*command, pass_fds=[*filter(None, descriptors)])
            killing = asyncio.ensure_future(self._kill_if_stuck(process, dismissed))
            ours.setblocking(False)
            if await asyncio.get_running_loop().sock_recv(ours, 1):
                logger.info("Worker %d is ready", process.pid)
                ready.set()
            code = await process.wait()
            killing.cancel()
            del self._lifelines[ours]
        return code

    def _metrics_line(self) -> contextlib.AbstractContextManager[socket.socket | None]:
        """The end that a worker gets, if there are metrics to collect."""
        if self._metrics is None:
            return contextlib.nullcontext()
        ours, theirs = socket.socketpair()
        self._metrics.add(ours)
        return theirs

    async def _kill_if_stuck(self, process: asyncio.subprocess.Process, dismissed: asyncio.Event) -> None:
        await dismissed.wait()
        await asyncio.sleep(self._patience)
        logger.error("Worker %d will not stop, so it is killed", process.pid)
        with contextlib.suppress(ProcessLookupError):
            process.kill()


def _sources(folder: Path) -> dict[str, int]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name.isidentifier() and name not in ("venv", "node_modules")]
        for path in (Path(parent, name) for name in names if name.endswith(".py")):
            with contextlib.suppress(OSError):
                found[str(path)] = path.stat().st_mtime_ns
    return found
