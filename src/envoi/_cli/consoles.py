"""Serving the web console and the operator's view."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from .._client.discovery import locate
from .._server.addresses import Addresses
from .._server.asgi import Receive, Scope, Send
from .._server.lifecycle import on_stop_signal
from .._server.ports import Ports, bind, reachable_at
from .._server.server import Server
from .._terminal import fail, note

if TYPE_CHECKING:
    from .._console.app import PageApp

_REQUEST_SECONDS = 60


def port_option(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The port of a page on loopback."""
    return click.option(
        "--port", default=default, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one."
    )


@click.command()
@click.argument("url")
@port_option(8100)
@click.option("--allow-credentials-to", multiple=True, metavar="ORIGIN", help="Trust another origin on the card.")
def console(url: str, port: int, allow_credentials_to: tuple[str, ...]) -> None:
    """Serve a web console for the agent at URL, on loopback."""
    from .._console.chat import console_for  # These load Starlette, which would slow down every command.
    from .._console.targets import Target

    try:
        found = locate(url)
    except (ValueError, OSError) as error:
        fail(str(error), 2)
    target = Target(found if isinstance(found, str) else url, allow_credentials_to)
    with contextlib.closing(loopback_port(port)) as ports:
        asyncio.run(serve_page(console_for(target, "/", loopback_names()), ports, "the console"))


def add_console(server: Server) -> None:
    """In front of the server's CORS, which must not open it to other sites."""
    from .._console.chat import console_for
    from .._console.targets import OwnServer

    agent = server._http
    page = console_for(OwnServer(server), f"{server._app.base_path}/console/", server._app.addresses)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (page if f"{scope['path']}/".startswith(page.prefix) else agent)(scope, receive, send)

    server._http = route
    server._has_console = True


def loopback_port(port: int) -> Ports:
    """It ends the command if the port is taken."""
    try:
        return bind("127.0.0.1", port, None)
    except OSError as error:
        fail(str(error), 2)


def loopback_names() -> Addresses:
    """Only this machine's own names, so that no site can point a name of its own at the page."""
    return Addresses(None, (), ["localhost"])


async def serve_page(app: "PageApp", ports: Ports, name: str) -> None:
    """Until SIGINT or SIGTERM."""
    from .._server.listener import Listener

    assert ports.http is not None
    listener, stopping = Listener(app, None, _REQUEST_SECONDS), asyncio.Event()
    with on_stop_signal(stopping.set, share=False):
        await listener.listen(ports.http)
        note(f"Serving {name} at http://{reachable_at(ports.http)}/")
        await stopping.wait()
    listener.stop_accepting()
    await listener.close()
