"""Publishing the card.

An agent's own card says what the agent does. The server adds what only it knows: its addresses, its security schemes,
its extensions and a signature. The addresses depend on how the caller has reached the server, and the fields on the
caller's version, so the card is rendered for each request.
"""

import functools
import hashlib
from email.utils import formatdate
from urllib.parse import urlsplit

from msgspec.structs import replace

from .._auth import keys
from .._auth.keys import Key
from .._auth.signing import sign_with_key
from .._engine import idempotency
from .._protocol.cards import AgentCard, AgentExtension, AgentInterface
from .._protocol.errors import ExtendedAgentCardNotConfiguredError, UnauthenticatedError, UnsupportedOperationError
from .._protocol.files import UploadLimits
from .._protocol.protojson import decode, encode, parse
from .._wire.legacy.cards import add_legacy_fields
from .._wire.operations import GRPC, HTTP_JSON, JSONRPC
from .._wire.versions import BINDINGS, V10, VERSIONS, normalize_version
from .addresses import HOST_AND_PORT, authority
from .asgi import JSON, Exchange
from .guard import Guard
from .lifecycle import Lifecycle
from .options import RequestLimits

_IDEMPOTENCY_EXTENSION = AgentExtension(
    uri=idempotency.EXTENSION,
    description="A send that is repeated within 24 hours with the same Idempotency-Key header runs only once.",
)


class Cards:
    """Renders a server's public and extended cards.

    Attributes:
        withholds_extended: Nobody gets the extended card, because nothing checks who is calling.
        grpc_port: The port on which gRPC is served, while it is.
    """

    def __init__(
        self,
        lifecycle: Lifecycle,
        versions: tuple[str, ...],
        rpc_path: str,
        grpc_public_url: str | None,
        guard: Guard,
        limits: RequestLimits,
        signing_key: Key | None,
        *,
        withholds_extended: bool,
    ) -> None:
        self.withholds_extended = withholds_extended
        self.grpc_port: int | None = None
        self._lifecycle = lifecycle
        self._agent = lifecycle.agent
        self._versions = [version for version in VERSIONS if version in versions]
        self._rpc_path = rpc_path
        self._grpc_public_url = grpc_public_url
        self._guard = guard
        self._limits = limits
        self._signing_key = None if signing_key is None else keys.import_key(signing_key)
        # Some signatures differ each time, which would change the ETag.
        self._sign_once = functools.lru_cache(maxsize=16)(self._sign)
        self._sign_once(b"{}")  # A key that cannot sign is refused now, and not at the first request.
        self._last_modified = formatdate(usegmt=True).encode()

    @property
    def has_extended(self) -> bool:
        return bool(self._agent.card.capabilities.extended_agent_card)

    async def serve_public(self, exchange: Exchange, base_url: str, version: str) -> None:
        """Answer a request for the public card."""
        body = self._render(await self._agent._public_card(), base_url, version)
        etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        caching = [
            (b"cache-control", b"max-age=300"),
            (b"etag", etag.encode()),
            (b"last-modified", self._last_modified),
            (b"vary", b"A2A-Version, Forwarded, X-Forwarded-Host, X-Forwarded-Prefix, X-Forwarded-Proto"),
        ]
        if exchange.has_cached(etag):
            await exchange.send({"type": "http.response.start", "status": 304, "headers": caching})
            await exchange.send({"type": "http.response.body"})
        else:
            await exchange.respond(200, JSON, body, caching)

    def render_extended(self, base_url: str, version: str) -> bytes:
        """Return the extended card, for a caller who has been authenticated."""
        if not self.has_extended and version == V10:
            raise UnsupportedOperationError("This agent has no extended card")
        if not self.has_extended or self._agent.extended_card is None:
            raise ExtendedAgentCardNotConfiguredError
        if self.withholds_extended:
            raise UnauthenticatedError(
                "The extended card is for authenticated callers, and this server has no `auth`. "
                "Its operator can add one, or set public_extended_card."
            )
        return self._render(self._agent.extended_card, base_url, version)

    def http_interfaces(self, base_url: str) -> list[AgentInterface]:
        """Return the server's own interfaces on both HTTP bindings, in every version."""
        # The root has its slash, which a Starlette mount would otherwise add by a redirect.
        rpc_url = base_url + (self._rpc_path or "/")
        return self._in_every_version([_interface(rpc_url, JSONRPC), _interface(base_url, HTTP_JSON)])

    def _render(self, card: AgentCard, base_url: str, version: str) -> bytes:
        """Return the card's JSON. `version` is the one that the caller named, or the empty string."""
        given = card.supported_interfaces or self._agent.card.supported_interfaces
        interfaces = self._in_every_version(given) if given else self._own_interfaces(base_url)
        capabilities = replace(card.capabilities, extensions=self._with_own_extensions(card.capabilities.extensions))
        card = self._guard.declared_on(replace(card, supported_interfaces=interfaces, capabilities=capabilities))
        if self._versions == [V10] or (version == V10 and V10 in self._versions):
            current = [interface for interface in interfaces if not _is_legacy(interface)]
            card.supported_interfaces = current or interfaces
            return self._sign_once(encode(card))
        # The signature covers only the fields of 1.0.
        signed = self._sign_once(encode(card))
        return encode(add_legacy_fields(parse(signed)))

    def _with_own_extensions(self, given: list[AgentExtension]) -> list[AgentExtension]:
        files = self._lifecycle.settings.files
        own = []
        if self._lifecycle.store.durable:
            own.append(_IDEMPOTENCY_EXTENSION)
        if files.blobs is not None:
            own.append(UploadLimits(files.max_file_bytes, self._limits.max_body_bytes).as_extension())
        given_uris = {extension.uri for extension in given}
        return given + [extension for extension in own if extension.uri not in given_uris]

    def _sign(self, card: bytes) -> bytes:
        if self._signing_key is None:
            return card
        unsigned = replace(decode(card, AgentCard), signatures=[])
        return encode(sign_with_key(unsigned, self._signing_key))

    def _own_interfaces(self, base_url: str) -> list[AgentInterface]:
        """Return all of the server's interfaces, those of 1.0 first.

        If only gRPC is served, `base_url` has no scheme.
        """
        interfaces = self.http_interfaces(base_url) if "://" in base_url else []
        if self.grpc_port is not None or self._grpc_public_url:
            host = urlsplit(base_url if interfaces else f"//{base_url}").hostname or "localhost"
            interfaces.append(_interface(self._grpc_public_url or authority(host, self.grpc_port), GRPC))
        return sorted(interfaces, key=_is_legacy)

    def _in_every_version(self, given: list[AgentInterface]) -> list[AgentInterface]:
        """List each interface of 1.0 again for every older version, since one address serves them all.

        A card that names older versions itself is taken at its word.
        """
        if any(_is_legacy(interface) for interface in given):
            return given
        legacy = [
            replace(interface, protocol_version=version)
            for version in self._versions
            for interface in given
            if version != V10 and interface.protocol_binding in BINDINGS[version] and not interface.tenant
        ]
        return given + legacy if V10 in self._versions else legacy


def _interface(url: str, binding: str) -> AgentInterface:
    return AgentInterface(url=url, protocol_binding=binding, protocol_version=V10)


def _is_legacy(interface: AgentInterface) -> bool:
    return normalize_version(interface.protocol_version).startswith("0.")


def is_grpc_address(address: str) -> bool:
    """Whether it is `host:port`, with or without a scheme."""
    return HOST_AND_PORT.fullmatch(address.rpartition("://")[2]) is not None
