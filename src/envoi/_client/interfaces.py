"""Which of a card's interfaces to use, and in what order."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .. import _extras
from .._protocol.card_reading import UNSTATED
from .._protocol.cards import AgentInterface
from .._protocol.errors import VersionNotSupportedError, quoted
from .._settings import as_list
from .._wire.operations import GRPC, HTTP_JSON, JSONRPC
from .._wire.versions import BINDINGS, V01, V03, V10, VERSIONS, normalize_version, parse_versions

_MAX_LISTED_IN_ERROR = 20
_BINDING_ALIASES = {"JSON-RPC": JSONRPC, "REST": HTTP_JSON}


class Preferences(NamedTuple):
    """The versions and bindings that the user allows, each in order of preference.

    Without `bindings`, all are allowed, in the card's order.
    """

    versions: tuple[str, ...]
    bindings: tuple[str, ...]

    @classmethod
    def of(cls, version: str | Sequence[str] | None, binding: str | Sequence[str] | None) -> "Preferences":
        """Check a client's `version` and `binding` settings."""
        bindings = tuple(_normalize_binding(str(name)) for name in as_list(binding))
        if not set(bindings) <= set(BINDINGS[V10]):
            raise ValueError(f"binding takes one or more of {', '.join(map(repr, BINDINGS[V10]))}, not {binding!r}")
        if bindings == (GRPC,):
            _extras.require("grpc")
        return cls(VERSIONS if version is None else parse_versions(version, "version"), bindings)

    def choose(self, offered: list[AgentInterface]) -> list[AgentInterface]:
        """Return the interfaces that may be used, the best first. By default that is the newest version."""
        usable = self._usable(
            [(interface, version) for interface in offered for version in _possible_versions(interface)]
        )
        if not usable and V10 not in self.versions:
            # A user who asks for an older version knows better than a card that claims 1.0.
            usable = self._usable([(interface, version) for interface in offered for version in self.versions])
        if not usable:
            raise self._nothing_in_common(offered)
        return sorted(usable, key=self._rank)

    def choose_at(self, endpoint: str, offered: list[AgentInterface]) -> list[AgentInterface]:
        """The same for an address that the user has given. The card then only says what is spoken there."""
        is_http = "://" in endpoint
        if not offered or not is_http:
            default_binding = JSONRPC if is_http else GRPC
            binding = self.bindings[0] if self.bindings else default_binding
            offered = [AgentInterface(protocol_binding=binding, protocol_version=version) for version in self.versions]
        elif not self.bindings:
            offered = [each for each in offered if _normalize_binding(each.protocol_binding) != GRPC] or offered
        chosen = self.choose([replace(interface, url=endpoint) for interface in offered])
        # One address has one binding.
        return [interface for interface in chosen if interface.protocol_binding == chosen[0].protocol_binding]

    def _usable(self, offers: list[tuple[AgentInterface, str]]) -> list[AgentInterface]:
        """Return an interface for each pair of an interface and a version that the user allows and Envoi speaks."""
        usable: dict[tuple[str, str, str], AgentInterface] = {}
        for interface, version in offers:
            binding = _normalize_binding(interface.protocol_binding or JSONRPC)
            is_wanted = interface.url and version in self.versions and binding in (self.bindings or BINDINGS[V10])
            if is_wanted and binding in BINDINGS[version] and _is_installed(binding):
                # Of those that differ only in their tenant, the first counts, and no failure leads on to another.
                normalized = replace(interface, protocol_binding=binding, protocol_version=version)
                usable.setdefault((interface.url, binding, version), normalized)
        return list(usable.values())

    def _nothing_in_common(self, offered: list[AgentInterface]) -> VersionNotSupportedError:
        offers = [quoted(f"{each.protocol_binding} {each.protocol_version}") for each in offered[:_MAX_LISTED_IN_ERROR]]
        bindings = self.bindings or [binding for binding in BINDINGS[V10] if _is_installed(binding)]
        return VersionNotSupportedError(
            f"The client may use A2A {' or '.join(self.versions)} over {' or '.join(bindings)}, "
            f"but the card offers {', '.join(offers) or 'no address'}"
        )

    def _rank(self, interface: AgentInterface) -> tuple[int, int]:
        binding = self.bindings.index(interface.protocol_binding) if self.bindings else 0
        return self.versions.index(interface.protocol_version), binding


def _possible_versions(interface: AgentInterface) -> Sequence[str]:
    """Return an interface's version or, if the card does not say, the versions to try."""
    if interface.protocol_version == UNSTATED:
        return V03, V01
    stated = normalize_version(interface.protocol_version)
    return [stated] if stated else [V10, V03]


def _normalize_binding(name: str) -> str:
    return _BINDING_ALIASES.get(name.upper(), name.upper())


def _is_installed(binding: str) -> bool:
    return binding != GRPC or _extras.installed("grpc")
