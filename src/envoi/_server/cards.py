"""Publishing the card, in the caller's version and with addresses that work from where the caller stands."""

import functools
import hashlib
from email.utils import formatdate
from urllib.parse import urlsplit

from msgspec.structs import replace

from .._auth import keys
from .._auth.keys import Key
from .._auth.signing import signed_with
from .._engine import idempotency
from .._protocol.cards import AgentCard, AgentExtension, AgentInterface
from .._protocol.errors import ExtendedAgentCardNotConfiguredError, UnauthenticatedError, UnsupportedOperationError
from .._protocol.files import UploadLimits
from .._protocol.protojson import decode, encode, parse
from .._wire.older.cards import card_out
from .._wire.operations import GRPC, HTTP_JSON, JSONRPC
from .._wire.versions import BINDINGS, V10, VERSIONS, family
from .addresses import HOST, authority
from .asgi import Send, has_cached, respond
from .guard import Guard
from .lifecycle import Lifecycle
from .limits import Limits

_REPEATS = AgentExtension(
    uri=idempotency.EXTENSION,
    description="A send that is repeated within 24 hours with the same Idempotency-Key header runs only once.",
)


class Cards:
    def __init__(
        self,
        lifecycle: Lifecycle,
        versions: tuple[str, ...],
        rpc_path: str,
        grpc_public_url: str | None,
        guard: Guard,
        limits: Limits,
        signing_key: Key | None,
        *,
        withholds_extended: bool,
    ) -> None:
        self.withholds_extended = withholds_extended  # since nothing checks who is calling
        self.grpc_port: int | None = None  # while gRPC is served
        self._lifecycle = lifecycle
        self._agent = lifecycle.agent
        self._versions = [version for version in VERSIONS if version in versions]
        self._rpc_path = rpc_path
        self._grpc_public_url = grpc_public_url
        self._guard = guard
        self._limits = limits
        self._signing_key = None if signing_key is None else keys.imported(signing_key)
        # Some signatures differ each time, which would change the ETag.
        self._signed = functools.lru_cache(maxsize=16)(self._sign)
        self._signed(b"{}")  # so that a key which cannot sign is refused now
        self._modified = formatdate(usegmt=True).encode()

    @property
    def has_extended(self) -> bool:
        return bool(self._agent.card.capabilities.extended_agent_card)

    async def publish(self, base_url: str, version: str, headers: dict[str, str], send: Send) -> None:
        body = self._rendered(await self._agent._public_card(), base_url, version)
        etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        caching = [
            (b"cache-control", b"max-age=300"),
            (b"etag", etag.encode()),
            (b"last-modified", self._modified),
            (b"vary", b"A2A-Version, Forwarded, X-Forwarded-Host, X-Forwarded-Prefix, X-Forwarded-Proto"),
        ]
        if has_cached(headers, etag):
            await send({"type": "http.response.start", "status": 304, "headers": caching})
            await send({"type": "http.response.body"})
        else:
            await respond(send, 200, b"application/json", body, caching)

    def extended(self, base_url: str, version: str) -> bytes:
        if not self.has_extended and version == V10:
            raise UnsupportedOperationError("This agent has no extended card")
        if not self.has_extended or self._agent.extended_card is None:
            raise ExtendedAgentCardNotConfiguredError
        if self.withholds_extended:
            raise UnauthenticatedError(
                "The extended card is for authenticated callers, and this server has no `auth`. "
                "Its operator can add one, or set public_extended_card."
            )
        return self._rendered(self._agent.extended_card, base_url, version)

    def http_interfaces(self, base_url: str) -> list[AgentInterface]:
        # With the slash, which a Starlette mount would otherwise add by a redirect.
        return self._in_every_version(
            [_interface(base_url + (self._rpc_path or "/"), JSONRPC), _interface(base_url, HTTP_JSON)]
        )

    def _rendered(self, card: AgentCard, base_url: str, version: str) -> bytes:
        """`version` is what the caller asked for, if anything."""
        given = card.supported_interfaces or self._agent.card.supported_interfaces
        interfaces = self._in_every_version(given) if given else self._own_interfaces(base_url)
        capabilities = replace(card.capabilities, extensions=self._with_own_extensions(card.capabilities.extensions))
        card = self._guard.declared_on(replace(card, supported_interfaces=interfaces, capabilities=capabilities))
        if self._versions == [V10] or (version == V10 and V10 in self._versions):
            card.supported_interfaces = [each for each in interfaces if not _is_older(each)] or interfaces
            return self._signed(encode(card))
        return encode(card_out(parse(self._signed(encode(card)))))

    def _with_own_extensions(self, given: list[AgentExtension]) -> list[AgentExtension]:
        files, own = self._lifecycle.settings.files, []
        if self._lifecycle.store.durable:
            own.append(_REPEATS)
        if files.blobs is not None:
            own.append(UploadLimits(files.max_file_bytes, self._limits.max_body_bytes).as_extension())
        return given + [extension for extension in own if all(each.uri != extension.uri for each in given)]

    def _sign(self, card: bytes) -> bytes:
        if self._signing_key is None:
            return card
        return encode(signed_with(replace(decode(card, AgentCard), signatures=[]), self._signing_key))

    def _own_interfaces(self, base_url: str) -> list[AgentInterface]:
        """`base_url` has no scheme if only gRPC is served."""
        interfaces = self.http_interfaces(base_url) if "://" in base_url else []
        if self.grpc_port is not None or self._grpc_public_url:
            host = urlsplit(base_url if interfaces else f"//{base_url}").hostname or "localhost"
            interfaces.append(_interface(self._grpc_public_url or authority(host, self.grpc_port), GRPC))
        return sorted(interfaces, key=_is_older)

    def _in_every_version(self, given: list[AgentInterface]) -> list[AgentInterface]:
        """One address serves them all. A card that names older versions itself is taken at its word."""
        if any(map(_is_older, given)):
            return given
        older = [
            replace(each, protocol_version=version)
            for version in self._versions
            for each in given
            if version != V10 and each.protocol_binding in BINDINGS[version] and not each.tenant
        ]
        return given + older if V10 in self._versions else older


def _interface(url: str, binding: str) -> AgentInterface:
    return AgentInterface(url=url, protocol_binding=binding, protocol_version=V10)


def _is_older(interface: AgentInterface) -> bool:
    return family(interface.protocol_version).startswith("0.")


def is_grpc_address(address: str) -> bool:
    return HOST.fullmatch(address.rpartition("://")[2]) is not None
