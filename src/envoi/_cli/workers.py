"""`--workers` and `--reload`: several processes on one listening socket, kept alive by the one that started them.

Each worker has a *lifeline*, which is one end of a socket pair. It sends a byte there once it serves, and stops
gracefully when the supervisor's end closes. So workers also stop if the supervisor is killed, and a Ctrl-C that reaches
them all is not taken for a second one.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .._logs import logger
from .._server.ports import Ports
from .._server.signals import on_stop_signal

if TYPE_CHECKING:
    from .metrics import WorkerMetrics

_RESTART_SECONDS = 0.5
_RELOAD_DEBOUNCE_MILLISECONDS = 250
_POLLING_HINT = "Setting WATCHFILES_FORCE_POLLING=true may help."
_FOLDERS_OF_DEPENDENCIES = ("venv", "node_modules")


class Supervisor:
    """Starts workers, replaces those that die, and stops them all on a signal.

    Args:
        arguments: The command line of a worker.
        ports: The sockets that the workers inherit.
        watched: The folder in which a changed Python file restarts the workers, if any.
        stop_timeout: How long a worker may take to stop. One whose event loop is blocked never hears the request.
        metrics: Collects the workers' metrics, if any are served.
    """

    def __init__(
        self,
        arguments: list[str],
        ports: Ports,
        watched: Path | None,
        stop_timeout: float,
        metrics: "WorkerMetrics | None",
    ) -> None:
        self._metrics = metrics
        self._stop_timeout = stop_timeout
        self._watched = watched
        self._changed = asyncio.Event()
        self._arguments = arguments
        self._ports = ports
        self._lifelines: dict[socket.socket, asyncio.Event] = {}  # Each event is set when its worker is dismissed.
        self._stopping = asyncio.Event()
        self._failed = False

    async def run(self, count: int, on_ready: Callable[[], None]) -> bool:
        """Keep `count` workers running until a stop signal. Return False if one could not start."""
        with on_stop_signal(self._stop, share=False):
            watching = asyncio.ensure_future(self._watch())
            # One starts first, so that a store which cannot be opened is reported once.
            workers = [await self._launch()]
            workers += await asyncio.gather(*(self._launch() for _ in range(count - 1)))
            if not self._stopping.is_set():
                on_ready()
            await asyncio.gather(*workers)
            await watching
        return not self._failed

    def _stop(self) -> None:
        self._stopping.set()
        self._changed.set()
        self._ports.close()
        self._dismiss_workers()

    async def _watch(self) -> None:
        """Restart the workers whenever a source file has changed."""
        if self._watched is None:
            return
        import watchfiles

        folder = self._watched.resolve()
        changes = watchfiles.awatch(
            folder,
            watch_filter=lambda change, path: _is_source(Path(path), folder, is_new=change is watchfiles.Change.added),
            debounce=_RELOAD_DEBOUNCE_MILLISECONDS,
            stop_event=self._stopping,
            ignore_permission_denied=True,
        )
        try:
            async for _ in changes:
                logger.info("A file has changed. Reloading.")
                self._changed.set()
                self._changed = asyncio.Event()
                self._dismiss_workers()
        except Exception as error:  # The system limits how many folders can be watched, for one.
            logger.error("Nothing is reloaded, because %s cannot be watched: %s. %s", folder, error, _POLLING_HINT)

    def _dismiss_workers(self) -> None:
        for lifeline, dismissed in self._lifelines.items():
            dismissed.set()
            with contextlib.suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)

    async def _launch(self) -> asyncio.Task[None]:
        """Start keeping one worker alive, and return the task that does so once the worker is ready or has failed."""
        ready = asyncio.Event()
        keeper = asyncio.ensure_future(self._keep_worker_alive(ready))
        keeper.add_done_callback(lambda _: ready.set())
        await ready.wait()
        return keeper

    async def _keep_worker_alive(self, ready: asyncio.Event) -> None:
        while not self._stopping.is_set():
            changed = self._changed
            code = await self._run_worker(ready)
            if self._stopping.is_set():
                return
            # A change can end the first worker before it is ready, and that is no failure to start.
            if self._watched is not None and (ready.is_set() or changed.is_set()):
                await changed.wait()  # Code that fails to start will not do better until it is edited.
                continue
            if not ready.is_set():
                self._failed = True
                self._stop()
                return
            logger.warning("A worker ended with code %d, and is started again", code)
            await asyncio.sleep(_RESTART_SECONDS)

    async def _run_worker(self, ready: asyncio.Event) -> int:
        """Run one worker process to its end, and return its exit code."""
        ours, theirs = socket.socketpair()
        with ours:
            dismissed = self._lifelines[ours] = asyncio.Event()
            with theirs, self._metrics_line() as metrics:
                # A worker takes 0 for a socket that is not there.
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
        """Return the socket over which a worker reports its metrics, if there are any to collect."""
        if self._metrics is None:
            return contextlib.nullcontext()
        ours, theirs = socket.socketpair()
        self._metrics.add(ours)
        return theirs

    async def _kill_if_stuck(self, process: asyncio.subprocess.Process, dismissed: asyncio.Event) -> None:
        await dismissed.wait()
        await asyncio.sleep(self._stop_timeout)
        logger.error("Worker %d will not stop, so it is killed", process.pid)
        with contextlib.suppress(ProcessLookupError):
            process.kill()


def _is_source(path: Path, root: Path, *, is_new: bool) -> bool:
    """Whether a changed path below the watched folder is Python that the agent could import, and not a dependency's."""
    is_module = path.suffix == ".py"
    folders = (path.parent if is_module else path).relative_to(root).parts
    if not all(name.isidentifier() and name not in _FOLDERS_OF_DEPENDENCIES for name in folders):
        return False
    # A package that is moved or renamed causes one event, for its folder.
    return is_module or (is_new and any(path.rglob("*.py")))
