"""Keys and JSON Web Signatures, through joserfc."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _extras

# PEM, or a JWK.
Key = str | bytes | Mapping[str, Any]

# Only those with a public key: with a shared secret, whoever can verify can also sign.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519")

_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "EdDSA"}


def imported(key: Key) -> Any:
    _extras.require("auth")
    from joserfc.errors import JoseError
    from joserfc.jwk import JWKRegistry

    given: Any = dict(key) if isinstance(key, Mapping) else key
    for kind in [given.get("kty")] if isinstance(key, Mapping) else ["EC", "RSA", "OKP"]:
        if kind in ("EC", "RSA", "OKP"):
            with contextlib.suppress(JoseError, ValueError, TypeError, KeyError):
                return JWKRegistry.import_key(given, kind)
    raise ValueError("A key must be an RSA, EC or Ed25519 key, as the text of a PEM file or as a JWK")


def all_imported(keys: Key | Sequence[Key]) -> list[Any]:
    """One key, several, or a JWK Set."""
    listed = (
        keys.get("keys", [keys]) if isinstance(keys, Mapping) else [keys] if isinstance(keys, str | bytes) else keys
    )
    return list(map(imported, listed))


def signed(payload: bytes, key: Any) -> str:
    """In compact form."""
    from joserfc import jws

    if not key.is_private:
        raise ValueError("Signing takes a private key")
    algorithm = key.get("alg") or _BY_CURVE.get(key.get("crv"), "RS256")
    header = {"alg": algorithm, "kid": key.kid or key.thumbprint(), "typ": "JOSE"}
    with warnings.catch_warnings(action="ignore"):  # it frowns on the name EdDSA, the only one that most peers know
        return jws.serialize_compact(header, payload, key, algorithms=ALGORITHMS)


def verified(compact: str, keys: Sequence[Any], algorithms: Collection[str] = ALGORITHMS) -> bytes | None:
    """The payload, if one of these keys signed it. Keys that the signature itself offers count for nothing."""
    from joserfc import jws

    registry = jws.JWSRegistry(algorithms=algorithms, strict_check_header=False)
    registry.max_header_length, registry.max_signature_length, registry.max_payload_length = 8192, 2048, 2**23
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # it has no one class for bad input
        signature = jws.extract_compact(compact.encode(), registry=registry)
        named = signature.protected.get("kid")
        for key in keys:
            with contextlib.suppress(Exception):
                if (not (named and key.kid) or key.kid == named) and jws.validate_compact(
                    signature, key, registry=registry
                ):
                    return signature.payload
    return None
