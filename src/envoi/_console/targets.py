"""The one agent that a console calls: any agent at a URL, or the Server whose process the console is in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx2

from .._client.connection import new_http_client
from .._client.inprocess import InProcessTransport
from .._protocol.cards import AgentCard
from .._server.asgi import Receive, Scope, Send, headers_of
from .._server.server import Server

_ADDRESS_HEADERS = (b"host", b"forwarded", b"x-forwarded-")


class ClientSetup(NamedTuple):
    """How one call from the page reaches the agent. `options` are for its Client."""

    url: str
    http: httpx2.AsyncClient
    options: dict[str, Any]


class Target:
    """Any agent. `url` may also be the file of its card."""

    has_inbox: bool | None = None  # A card does not say.
    max_request_bytes = math.inf

    def __init__(self, url: str, allow_credentials_to: Sequence[str] = ()) -> None:
        self.card: AgentCard | None = None  # Keeping the latest saves each call from fetching it.
        self._url = url
        self._allow_credentials_to = allow_credentials_to

    def client_setup(self, scope: Scope) -> ClientSetup:
        """How the page's request with this `scope` reaches the agent. The caller must close the HTTP client."""
        return ClientSetup(self._url, new_http_client(None), {"allow_credentials_to": self._allow_credentials_to})

    def is_envoi(self, card: AgentCard) -> bool:
        """Whether Envoi's rules for histories and artifacts are known to hold."""
        return any(extension.uri.startswith("urn:envoi:") for extension in card.capabilities.extensions)


class OwnServer(Target):
    """The Server that the console is part of.

    Its calls never leave the process, but the server takes them as if the browser had made them. So the addresses on
    its card and those of its files are the ones that work from where the user is.
    """

    def __init__(self, server: Server) -> None:
        super().__init__("")
        self.has_inbox = server.agent.inbox
        self.max_request_bytes = server._app.limits.max_body_bytes
        self._server = server

    def client_setup(self, scope: Scope) -> ClientSetup:
        app = self._server._app
        url = app.addresses.base_url(scope, headers_of(scope), app.base_path)
        public_path = httpx2.URL(url).path.rstrip("/")
        from_the_browser = [header for header in scope["headers"] if header[0].startswith(_ADDRESS_HEADERS)]

        async def as_the_browser(own: Scope, receive: Receive, send: Send) -> None:
            own["path"] = app.base_path + own["path"].removeprefix(public_path)
            own["headers"] = [header for header in own["headers"] if header[0] != b"host"] + from_the_browser
            own.update(client=scope.get("client"), scheme=scope["scheme"], raw_path=None)
            await self._server(own, receive, send)

        http = httpx2.AsyncClient(transport=InProcessTransport(as_the_browser), trust_env=False)
        return ClientSetup(url, http, {"endpoint": url + (app.rpc_path or "/"), "binding": "JSONRPC"})

    def is_envoi(self, card: AgentCard) -> bool:
        return True
