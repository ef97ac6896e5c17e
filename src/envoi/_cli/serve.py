"""envoi serve"""

import click

from .._server.server import Server
from .._stores.base import StoreError
from .._stores.urls import store_for
from .loading import load
from .terminal import fail

_DEFAULT_STORE = "sqlite:///.envoi/tasks.db"


@click.command()
@click.argument("target", metavar="FILE.py:NAME")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one.")
@click.option("--store", help=f"Where tasks are kept.  [default: the Server's own, else {_DEFAULT_STORE}]")
def serve(target: str, host: str, port: int, store: str | None) -> None:
    """Serve the Agent or Server called NAME in FILE.py."""
    found = load(target)
    server = found if isinstance(found, Server) else Server(found)
    try:
        if store or server._store_is_default:
            server._lifecycle.store = store_for(store or _DEFAULT_STORE)
    except ValueError as error:
        fail(str(error), 2)
    try:
        server.run(host=host, port=port)
    except OSError as error:
        fail(error.strerror or str(error))
    except StoreError as error:
        fail(str(error))
