"""`envoi serve`: loading an agent, applying the options to its Server, and running that.

It runs in one of three ways: alone, as the supervisor of `--workers` or `--reload`, or as one of that supervisor's
workers, which is this same command with the hidden option `--as-worker`.
"""

import asyncio
import contextlib
import dataclasses
import functools
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .. import _extras
from .._engine.settings import ROLES
from .._engine.targets import AddressPolicy
from .._files.blobs import folder_beside
from .._platform import require_posix
from .._server.ports import Ports, bind
from .._server.process import STOP_SECONDS, announce, exit_soon, run_until_signalled, set_up_logging
from .._server.server import Server
from .._stores.base import StoreError
from .._stores.urls import sqlite_file_of, store_for
from .._terminal import fail
from .console import add_console
from .loading import load_agent
from .output import ExitCode
from .workers import Supervisor

if TYPE_CHECKING:
    from .metrics import WorkerMetrics

DEFAULT_STORE = "sqlite:///.envoi/tasks.db"


@click.command()
@click.argument("target", metavar="FILE.py:NAME")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8000,
    envvar="PORT",
    show_envvar=True,
    type=click.IntRange(0, 65535),
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--grpc-port", type=click.IntRange(0, 65535), help="Serve gRPC too, on this port.")
@click.option("--metrics-port", type=click.IntRange(0, 65535), help="Serve metrics for Prometheus on this port.")
@click.option(
    "--store",
    envvar="ENVOI_STORE",
    show_envvar=True,
    help=f"Where tasks are kept.  [default: the Server's own, else {DEFAULT_STORE}]",
)
@click.option(
    "--files",
    envvar="ENVOI_FILES",
    show_envvar=True,
    metavar="FOLDER|URL",
    help="Where large files are kept.  [default: the Server's own, else a folder beside a SQLite store]",
)
@click.option("--workers", default=1, type=click.IntRange(1), help="Processes that share the port and the store.")
@click.option("--role", type=click.Choice(ROLES), help="Only serve requests, or only run turns.  [default: both]")
@click.option("--allow-webhooks-to", multiple=True, metavar="HOST", help="A private host or network. May be repeated.")
@click.option(
    "--allow-files-from", multiple=True, metavar="HOST", help="The same for files.  [default: as for webhooks]"
)
@click.option("--public-url", help="The address that callers use, for the card.")
@click.option("--debug", is_flag=True, help="Log every request, with secrets masked.")
@click.option("--console", is_flag=True, help="Serve the web console at /console/.")
@click.option("--reload", is_flag=True, help="Restart when a Python file beside the agent changes.")
@click.option("--as-worker", nargs=4, type=int, hidden=True)
def serve(
    target: str,
    host: str,
    port: int,
    grpc_port: int | None,
    metrics_port: int | None,
    store: str | None,
    files: str | None,
    workers: int,
    role: str | None,
    allow_webhooks_to: tuple[str, ...],
    allow_files_from: tuple[str, ...],
    public_url: str | None,
    debug: bool,
    console: bool,
    reload: bool,
    as_worker: tuple[int, int, int, int] | None,
) -> None:
    """Serve the Agent or Server called NAME in FILE.py."""
    found = load_agent(target)
    server = found if isinstance(found, Server) else Server(found)
    overrides = _Overrides(store, files, role, public_url, allow_webhooks_to, allow_files_from, debug, console)
    is_supervisor = not as_worker and (workers > 1 or reload)
    try:
        if is_supervisor:
            require_posix("--workers" if workers > 1 else "--reload")
        if metrics_port is not None:
            _extras.require("prometheus")
        overrides.apply_to(server)
    except (ValueError, ImportError, OSError) as error:
        fail(str(error), ExitCode.USAGE)
    if workers > 1 and not server._lifecycle.store.shared:
        fail("--workers needs a store that processes can share. Use --store sqlite:///tasks.db.", ExitCode.USAGE)
    try:
        if as_worker:
            _serve_as_worker(server, as_worker)
        elif is_supervisor:
            # The store's URL may hold a password, which a worker's command line would show.
            os.environ["ENVOI_STORE"] = store or ""
            arguments = ["serve", target, *overrides.as_arguments()]
            watched = _folder_of(target) if reload else None
            with (
                contextlib.closing(bind(host, port, grpc_port)) as ports,
                _serving_workers_metrics(host, metrics_port) as metrics,
            ):
                _supervise(server, ports, workers, arguments, watched, metrics)
        else:
            with _serving_own_metrics(host, metrics_port):
                server.run(host=host, port=port, grpc_port=grpc_port)
            exit_soon(server)
    except OSError as error:
        fail(error.strerror or str(error))
    except (StoreError, ImportError, ValueError) as error:
        fail(str(error))


@dataclasses.dataclass(frozen=True)
class _Overrides:
    """The options that change a Server's own settings."""

    store: str | None
    files: str | None
    role: str | None
    public_url: str | None
    allow_webhooks_to: tuple[str, ...]
    allow_files_from: tuple[str, ...]
    debug: bool
    console: bool

    def apply_to(self, server: Server) -> None:
        lifecycle = server._lifecycle
        if self.store or server._store_is_default:
            lifecycle.use_store(store_for(self.store or DEFAULT_STORE))
        for entry in self.allow_webhooks_to:
            lifecycle.settings.webhook_targets.allow(entry)
        _set_up_files(server, self.files, self.allow_files_from)
        if self.public_url:
            server._app.addresses.set_public_url(self.public_url)
        if self.debug:
            server._app.dispatcher.debug = True
        if self.role:
            lifecycle.settings = dataclasses.replace(lifecycle.settings, role=self.role)
        if self.console:
            add_console(server)

    def as_arguments(self) -> list[str]:
        """Return them for a worker's command line, but for the store."""
        named = {"role": self.role, "public-url": self.public_url, "files": self.files}
        arguments = [f"--{name}={value}" for name, value in named.items() if value]
        arguments += [f"--allow-webhooks-to={entry}" for entry in self.allow_webhooks_to]
        arguments += [f"--allow-files-from={entry}" for entry in self.allow_files_from]
        if self.debug:
            arguments.append("--debug")
        if self.console:
            arguments.append("--console")
        return arguments


def _folder_of(target: str) -> Path:
    """Return the folder of `FILE.py:NAME` or, for a module's name, the current one."""
    file = Path(target.partition(".py:")[0].removesuffix(".py") + ".py")
    return file.parent if file.is_file() else Path()


def _serve_as_worker(server: Server, descriptors: tuple[int, int, int, int]) -> None:
    lifeline, http, grpc, metrics_line = (_inherited(descriptor) for descriptor in descriptors)
    _report_metrics_over(metrics_line)
    run_until_signalled(server, Ports(http, grpc), lifeline)
    exit_soon(server)


def _set_up_files(server: Server, place: str | None, allowed: tuple[str, ...]) -> None:
    lifecycle = server._lifecycle
    settings = lifecycle.settings.files
    if place:
        settings = settings.kept_in(place)
    elif settings.blobs is None and (database := sqlite_file_of(lifecycle.store)):
        settings = settings.kept_in(folder_beside(database))
        settings = dataclasses.replace(settings, is_made_on_demand=True)
    # With a list of its own, `read_file` no longer shares that of the webhooks.
    if allowed and settings.targets is lifecycle.settings.webhook_targets:
        settings = dataclasses.replace(settings, targets=AddressPolicy((), "allow_files_from"))
    for entry in allowed:
        settings.targets.allow(entry)
    lifecycle.settings = dataclasses.replace(lifecycle.settings, files=settings)


@contextlib.contextmanager
def _serving_own_metrics(host: str, port: int | None) -> Iterator[None]:
    if port is None:
        yield
        return
    from . import metrics  # It needs an extra, and loading OpenTelemetry's SDK turns measuring on.

    with metrics.serve_metrics(metrics.start_measuring(), host, port):
        yield


@contextlib.contextmanager
def _serving_workers_metrics(host: str, port: int | None) -> Iterator["WorkerMetrics | None"]:
    if port is None:
        yield None
        return
    from . import metrics

    workers = metrics.WorkerMetrics()
    with metrics.serve_metrics(workers.registry, host, port):
        yield workers


def _report_metrics_over(line: socket.socket | None) -> None:
    if line is not None:
        from . import metrics

        metrics.report_to_supervisor(metrics.start_measuring(), line)


def _inherited(descriptor: int) -> socket.socket | None:
    if not descriptor:
        return None
    sock = socket.socket(fileno=descriptor)
    sock.set_inheritable(False)  # Otherwise a handler's subprocess would keep the port open.
    return sock


def _supervise(
    server: Server,
    ports: Ports,
    workers: int,
    arguments: list[str],
    watched: Path | None,
    metrics: "WorkerMetrics | None",
) -> None:
    set_up_logging()
    announcement = functools.partial(announce, server, server._url_on(ports), workers)
    settings = server._lifecycle.settings
    stop_timeout = settings.grace_period + STOP_SECONDS + settings.cleanup_timeout
    supervisor = Supervisor(arguments, ports, watched, stop_timeout, metrics)
    if not asyncio.run(supervisor.run(workers, announcement)):
        raise SystemExit(1)
