"""Keys and JSON Web Signatures, through joserfc."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _extras

# A key as users give it: the text of a PEM file, or a JWK.
Key = str | bytes | Mapping[str, Any]

# Only algorithms with a public key are accepted: with a shared secret, whoever can verify can also sign.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519")

_KEY_TYPES = ("EC", "RSA", "OKP")
_ALGORITHM_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "EdDSA"}

# The limits on the three pieces of a signature that is verified, in bytes. The payload may be a whole card.
_MAX_HEADER_LENGTH = 8 * 1024
_MAX_PAYLOAD_LENGTH = 8 * 1024 * 1024
_MAX_SIGNATURE_LENGTH = 2 * 1024


def import_key(key: Key) -> Any:
    """Return joserfc's object for a key, or raise ValueError if it is not an RSA, EC or Ed25519 key."""
    _extras.require("auth")
    from joserfc.errors import JoseError
    from joserfc.jwk import JWKRegistry

    given: Any = dict(key) if isinstance(key, Mapping) else key
    for key_type in _KEY_TYPES:
        # A JWK names its type. PEM text is tried as each type in turn.
        if isinstance(key, Mapping) and key.get("kty") != key_type:
            continue
        with contextlib.suppress(JoseError, ValueError, TypeError, KeyError):
            return JWKRegistry.import_key(given, key_type)
    raise ValueError("A key must be an RSA, EC or Ed25519 key, as the text of a PEM file or as a JWK")


def import_key_set(keys: Key | Sequence[Key]) -> list[Any]:
    """Return joserfc's objects for one key, a sequence of keys, or a JWK Set."""
    if isinstance(keys, Mapping) and "keys" in keys:
        return [import_key(key) for key in keys["keys"]]
    if isinstance(keys, str | bytes | Mapping):
        return [import_key(keys)]
    return [import_key(key) for key in keys]


def sign(payload: bytes, key: Any) -> str:
    """Sign the payload with an imported private key, and return the JWS in compact form."""
    from joserfc import jws

    if not key.is_private:
        raise ValueError("Signing takes a private key")
    algorithm = key.get("alg") or _ALGORITHM_BY_CURVE.get(key.get("crv"), "RS256")
    header = {"alg": algorithm, "kid": key.kid or key.thumbprint(), "typ": "JOSE"}
    # joserfc warns of the name EdDSA, which is the only one that most peers know.
    with warnings.catch_warnings(action="ignore"):
        return jws.serialize_compact(header, payload, key, algorithms=ALGORITHMS)


def verify(compact: str, keys: Sequence[Any], algorithms: Collection[str] = ALGORITHMS) -> bytes | None:
    """Return the payload of a compact JWS if one of these imported keys signed it, and None otherwise.

    Keys that the signature itself offers count for nothing.
    """
    from joserfc import jws

    registry = jws.JWSRegistry(algorithms=algorithms, strict_check_header=False)
    registry.max_header_length = _MAX_HEADER_LENGTH
    registry.max_payload_length = _MAX_PAYLOAD_LENGTH
    registry.max_signature_length = _MAX_SIGNATURE_LENGTH
    # joserfc has no one class of error for bad input, or for a key that does not suit the algorithm.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        signature = jws.extract_compact(compact.encode(), registry=registry)
        wanted_id = signature.protected.get("kid")
        for key in keys:
            if wanted_id and key.kid and key.kid != wanted_id:
                continue
            with contextlib.suppress(Exception):
                if jws.validate_compact(signature, key, registry=registry):
                    return signature.payload
    return None
