"""Publishing the card, with addresses that work from where the caller stands."""

import hashlib
import re
from email.utils import formatdate
from urllib.parse import quote

from msgspec.structs import replace

from .._engine import repeats
from .._protocol.cards import AgentCard, AgentExtension, AgentInterface
from .._protocol.errors import ExtendedAgentCardNotConfiguredError, UnsupportedOperationError
from .._protocol.protojson import encode
from .._wire import jsonrpc, rest
from .._wire.operations import VERSION
from .asgi import Scope, Send, respond
from .lifecycle import Lifecycle

_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
_REPEATS = AgentExtension(
    uri=repeats.EXTENSION,
    description="A send that is repeated within 24 hours with the same Idempotency-Key header runs only once.",
)


class Cards:
    def __init__(self, lifecycle: Lifecycle, public_url: str | None, rpc_path: str) -> None:
        self._lifecycle = lifecycle
        self._agent = lifecycle.agent
        self._public_url = public_url and public_url.rstrip("/")
        self._rpc_path = rpc_path
        self._modified = formatdate(usegmt=True).encode()

    def base_url(self, scope: Scope, headers: dict[str, str], prefix: str) -> str:
        if self._public_url:
            return self._public_url
        host = headers.get("host", "")
        if not _HOST.fullmatch(host):
            host = authority(*scope.get("server") or ("localhost", None))
        return f"{scope.get('scheme', 'http')}://{host}{quote(prefix)}"

    async def publish(self, base_url: str, headers: dict[str, str], send: Send) -> None:
        body = self._rendered(self._agent.card, base_url)
        etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        caching = [(b"cache-control", b"max-age=300"), (b"etag", etag.encode()), (b"last-modified", self._modified)]
        known = {tag.strip().removeprefix("W/") for tag in headers.get("if-none-match", "").split(",")}
        if known & {etag, "*"}:
            await send({"type": "http.response.start", "status": 304, "headers": caching})
            await send({"type": "http.response.body"})
        else:
            await respond(send, 200, b"application/json", body, caching)

    def extended(self, base_url: str) -> bytes:
        if not self._agent.card.capabilities.extended_agent_card:
            raise UnsupportedOperationError("This agent has no extended card")
        if self._agent.extended_card is None:
            raise ExtendedAgentCardNotConfiguredError
        return self._rendered(self._agent.extended_card, base_url)

    def _rendered(self, card: AgentCard, base_url: str) -> bytes:
        interfaces = (
            card.supported_interfaces
            or self._agent.card.supported_interfaces
            or [
                # With the slash, which a Starlette mount would otherwise add by a redirect.
                _interface(base_url + (self._rpc_path or "/"), jsonrpc.NAME),
                _interface(base_url, rest.NAME),
            ]
        )
        capabilities = card.capabilities
        if self._lifecycle.store.durable and all(each.uri != _REPEATS.uri for each in capabilities.extensions):
            capabilities = replace(capabilities, extensions=[*capabilities.extensions, _REPEATS])
        return encode(replace(card, supported_interfaces=interfaces, capabilities=capabilities))


def _interface(url: str, binding: str) -> AgentInterface:
    return AgentInterface(url=url, protocol_binding=binding, protocol_version=VERSION)


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
