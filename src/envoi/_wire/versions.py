"""The protocol's versions, and which of them a request is in."""

from collections.abc import Sequence
from typing import NamedTuple

from .._protocol.errors import VersionNotSupportedError, quoted
from .operations import GRPC, HTTP_JSON, JSONRPC

V10, V03, V01 = "1.0", "0.3", "0.1"
VERSIONS = (V10, V03, V01)
BINDINGS = {V10: (JSONRPC, HTTP_JSON, GRPC), V03: (JSONRPC, HTTP_JSON), V01: (JSONRPC,)}

_SPOKEN_AS = {"1": V10, "0.2": V03}


def family(version: str) -> str:
    """The version that covers this one. Patch numbers play no part."""
    major_minor = ".".join(version.strip().split(".", 2)[:2])
    return _SPOKEN_AS.get(major_minor, major_minor)


def checked_versions(given: str | Sequence[str], setting: str) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    if not listed or not all(isinstance(each, str) and family(each) in VERSIONS for each in listed):
        raise ValueError(f"{setting} takes one or more of {', '.join(map(repr, VERSIONS))}, not {given!r}")
    return tuple(dict.fromkeys(map(family, listed)))


class Negotiation(NamedTuple):
    declared: str  # by the request, if at all
    offered: tuple[str, ...]

    def check(self) -> None:
        if self.declared and self.declared not in self.offered:
            raise self._refusal(self.declared)

    def settle(self, possible: Sequence[str]) -> str | None:
        """`possible` are the versions that have the request's method or path, the likeliest first."""
        if declared := self.declared:
            if declared in possible and declared in self.offered:
                return declared
            self.check()
            return None
        for version in possible:
            if version in self.offered:
                return version
        if possible:
            raise self._refusal(possible[0])
        return None

    def _refusal(self, version: str) -> VersionNotSupportedError:
        return VersionNotSupportedError(
            f"A2A version {quoted(version)} is not supported. This agent speaks {', '.join(self.offered)}.",
            {"supportedVersions": list(self.offered)},
        )
