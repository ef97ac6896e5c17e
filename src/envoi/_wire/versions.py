"""The protocol's versions, and which of them a request is in."""

from collections.abc import Sequence
from typing import NamedTuple

from .._protocol.errors import VersionNotSupportedError, quoted
from .operations import GRPC, HTTP_JSON, JSONRPC

V10 = "1.0"
V03 = "0.3"
V01 = "0.1"
VERSIONS = (V10, V03, V01)
BINDINGS = {V10: (JSONRPC, HTTP_JSON, GRPC), V03: (JSONRPC, HTTP_JSON), V01: (JSONRPC,)}

_ALIASES = {"1": V10, "0.2": V03}


def normalize_version(version: str) -> str:
    """Return the name that Envoi uses for a version. Patch numbers are dropped, and 0.3 covers 0.2."""
    major_minor = ".".join(version.strip().split(".", 2)[:2])
    return _ALIASES.get(major_minor, major_minor)


def parse_versions(given: str | Sequence[str], setting: str) -> tuple[str, ...]:
    """Check a user's setting of one version or several, and return them normalized and in their order."""
    names = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    if not names or not all(isinstance(name, str) and normalize_version(name) in VERSIONS for name in names):
        raise ValueError(f"{setting} takes one or more of {', '.join(map(repr, VERSIONS))}, not {given!r}")
    return tuple(dict.fromkeys(normalize_version(name) for name in names))


class Negotiation(NamedTuple):
    """What decides a request's version, apart from its method or path.

    Attributes:
        declared: The version that the request names, or the empty string.
        offered: The versions that the server speaks.
    """

    declared: str
    offered: tuple[str, ...]

    def check(self) -> None:
        """Raise VersionNotSupportedError if the request names a version that is not on offer."""
        if self.declared and self.declared not in self.offered:
            raise self._unsupported(self.declared)

    def choose(self, candidates: Sequence[str]) -> str | None:
        """Return the request's version, given those that have its method or path, the likeliest first.

        None means that there is no such method or path, at all or in the version that the request names.
        """
        if declared := self.declared:
            if declared not in self.offered:
                raise self._unsupported(declared)
            return declared if declared in candidates else None
        for version in candidates:
            if version in self.offered:
                return version
        if candidates:
            raise self._unsupported(candidates[0])
        return None

    def _unsupported(self, version: str) -> VersionNotSupportedError:
        return VersionNotSupportedError(
            f"A2A version {quoted(version)} is not supported. This agent speaks {', '.join(self.offered)}.",
            {"supportedVersions": list(self.offered)},
        )
