"""`envoi console`, and serving a page for `envoi serve --console` and `envoi admin console`.

The pages are imported only when one is served, since they load Starlette, which would slow down every command.
"""

import asyncio
import contextlib
from typing import TYPE_CHECKING

import click

from .._client.discovery import locate
from .._server.addresses import Addresses
from .._server.asgi import Receive, Scope, Send
from .._server.ports import Ports, bind, reachable_at
from .._server.server import Server
from .._server.signals import on_stop_signal
from .._terminal import fail, note
from .options import port_option
from .output import ExitCode

if TYPE_CHECKING:
    from .._console.app import PageApp

_REQUEST_TIMEOUT_SECONDS = 60


@click.command()
@click.argument("url")
@port_option(8100)
@click.option("--allow-credentials-to", multiple=True, metavar="ORIGIN", help="Trust another origin on the card.")
def console(url: str, port: int, allow_credentials_to: tuple[str, ...]) -> None:
    """Serve a web console for the agent at URL, on loopback."""
    from .._console.chat import console_app
    from .._console.targets import Target

    try:
        location = locate(url)
    except (ValueError, OSError) as error:
        fail(str(error), ExitCode.USAGE)
    if isinstance(location, str):  # Otherwise `url` names the file of a card, and stays as it is.
        url = location
    app = console_app(Target(url, allow_credentials_to), "/", loopback_addresses())
    serve_on_loopback(app, port, "the console")


def add_console(server: Server) -> None:
    """Serve the console at the server's /console/. It goes in front of CORS, which must not open it to other sites."""
    from .._console.chat import console_app
    from .._console.targets import OwnServer

    agent_app = server._http
    page = console_app(OwnServer(server), f"{server._app.base_path}/console/", server._app.addresses)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        is_for_page = f"{scope['path']}/".startswith(page.prefix)
        app = page if is_for_page else agent_app
        await app(scope, receive, send)

    server._http = route
    server._has_console = True


def loopback_addresses() -> Addresses:
    """Addresses that accept only this machine's own names, so that no site can point a name of its own at a page."""
    return Addresses(None, (), ["localhost"])


def serve_on_loopback(app: "PageApp", port: int, name: str) -> None:
    """Serve a page until SIGINT or SIGTERM. The command fails if the port is taken."""
    try:
        ports = bind("127.0.0.1", port, None)
    except OSError as error:
        fail(str(error), ExitCode.USAGE)
    with contextlib.closing(ports):
        asyncio.run(_serve(app, ports, name))


async def _serve(app: "PageApp", ports: Ports, name: str) -> None:
    from .._server.listener import Listener

    assert ports.http is not None
    listener = Listener(app, None, _REQUEST_TIMEOUT_SECONDS)
    stopping = asyncio.Event()
    with on_stop_signal(stopping.set, share=False):
        await listener.listen(ports.http)
        note(f"Serving {name} at http://{reachable_at(ports.http)}/")
        await stopping.wait()
    listener.stop_accepting()
    await listener.close()
