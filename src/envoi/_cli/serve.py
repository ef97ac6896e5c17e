"""envoi serve"""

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
from .._engine.targets import Targets
from .._files.blobs import folder_beside
from .._server.ports import Ports, bind
from .._server.process import STOP_SECONDS, announce, end_soon, run_until_signalled, set_up_logging
from .._server.server import Server
from .._stores.base import StoreError
from .._stores.urls import sqlite_file_of, store_for
from .._terminal import fail
from .consoles import add_console
from .loading import load
from .workers import Supervisor

if TYPE_CHECKING:
    from .metrics import Workers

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
    found = load(target)
    server = found if isinstance(found, Server) else Server(found)
    try:
        if store or server._store_is_default:
            server._lifecycle.use_store(store_for(store or DEFAULT_STORE))
        for entry in allow_webhooks_to:
            server._lifecycle.settings.webhook_targets.allow(entry)
        _set_up_files(server, files, allow_files_from)
        if metrics_port is not None:
            _extras.require("prometheus")
        if public_url:
            server._app.addresses.publish_at(public_url)
        server._app.dispatcher.debug |= debug
        if role:
            server._lifecycle.settings = dataclasses.replace(server._lifecycle.settings, role=role)
    except (ValueError, ImportError) as error:
        fail(str(error), 2)
    if console:
        add_console(server)
    source = Path(target.partition(".py:")[0].removesuffix(".py") + ".py")
    watched = (source.parent if source.is_file() else Path()) if reload else None
    if workers > 1 and not server._lifecycle.store.shared:
        fail("--workers needs a store that processes can share. Use --store sqlite:///tasks.db.", 2)
    try:
        if as_worker:
            lifeline, http, grpc, metrics_line = map(_inherited, as_worker)
            _report_metrics_over(metrics_line)
            run_until_signalled(server, Ports(http, grpc), lifeline)
            end_soon(server)
        elif workers == 1 and not reload:
            with _serving_own_metrics(host, metrics_port):
                server.run(host=host, port=port, grpc_port=grpc_port)
            end_soon(server)
        else:
            options = (
                [f"--allow-webhooks-to={entry}" for entry in allow_webhooks_to]
                + [f"--allow-files-from={entry}" for entry in allow_files_from]
                + ["--debug"] * debug
                + ["--console"] * console
            )
            named = {"role": role, "public-url": public_url, "files": files}
            options += [f"--{name}={value}" for name, value in named.items() if value]
            os.environ["ENVOI_STORE"] = store or ""  # it may hold a password, which a command line would show
            with (
                contextlib.closing(bind(host, port, grpc_port)) as ports,
                _serving_workers_metrics(host, metrics_port) as metrics,
            ):
                _supervise(server, ports, workers, ["serve", target, *options], watched, metrics)
    except OSError as error:
        fail(error.strerror or str(error))
    except (StoreError, ImportError, ValueError) as error:
        fail(str(error))


def _set_up_files(server: Server, place: str | None, allowed: tuple[str, ...]) -> None:
    lifecycle = server._lifecycle
    settings = lifecycle.settings.files
    if place:
        settings = settings.kept_in(place)
    elif settings.blobs is None and (database := sqlite_file_of(lifecycle.store)):
        settings = settings.kept_in(folder_beside(database))
        settings = dataclasses.replace(settings, is_made_on_demand=True)
    if allowed and settings.targets is lifecycle.settings.webhook_targets:
        settings = dataclasses.replace(settings, targets=Targets((), "allow_files_from"))
    for entry in allowed:
        settings.targets.allow(entry)
    lifecycle.settings = dataclasses.replace(lifecycle.settings, files=settings)


@contextlib.contextmanager
def _serving_own_metrics(host: str, port: int | None) -> Iterator[None]:
    if port is None:
        yield
        return
    from . import metrics  # It needs an extra, and loading OpenTelemetry's SDK turns measuring on.

    with metrics.serving(metrics.of_this_process(), host, port):
        yield


@contextlib.contextmanager
def _serving_workers_metrics(host: str, port: int | None) -> Iterator["Workers | None"]:
    if port is None:
        yield None
        return
    from . import metrics

    workers = metrics.Workers()
    with metrics.serving(workers.registry, host, port):
        yield workers


def _report_metrics_over(line: socket.socket | None) -> None:
    if line is not None:
        from . import metrics

        metrics.answer_supervisor(metrics.of_this_process(), line)


def _inherited(descriptor: int) -> socket.socket | None:
    if not descriptor:
        return None
    sock = socket.socket(fileno=descriptor)
    sock.set_inheritable(False)  # or a handler's subprocess would keep the port open
    return sock


def _supervise(
    server: Server, ports: Ports, workers: int, arguments: list[str], watched: Path | None, metrics: "Workers | None"
) -> None:
    set_up_logging()
    announcement = functools.partial(announce, server, server._url_on(ports), workers)
    settings = server._lifecycle.settings
    patience = settings.grace_period + STOP_SECONDS + settings.cleanup_timeout
    if not asyncio.run(Supervisor(arguments, ports, watched, patience, metrics).run(workers, announcement)):
        raise SystemExit(1)
