"""Signed cards: a JWS over the card's canonical form, as in §8.4 of the specification.

The signature is detached: a card carries only its header and its bytes, and a verifier rebuilds the payload from the
card itself. Signers differ in which fields they write, and may use an older version or fields that Envoi does not know.
So verifying tries each form of the card that its signer may have had.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import inspect as schema
from msgspec.structs import replace

from .._protocol.card_reading import source_json_of
from .._protocol.cards import AgentCard, AgentCardSignature
from .._protocol.errors import A2AError, InvalidResponseError
from .._protocol.protojson import convert, validated
from .._protocol.walk import Json
from . import keys
from .keys import Key

# A card's further signatures are ignored, which bounds the work that a stranger's card can cause.
_MAX_SIGNATURES = 16


def sign_card(card: AgentCard, key: Key) -> AgentCard:
    """Return a copy of the card with one more signature. It needs the `auth` extra.

    Args:
        card: The card to sign. Signatures that it already has stay valid.
        key: A private RSA, EC or Ed25519 key, as PEM text or as a JWK. A JWK's `kid` and `alg` are used.

    Raises:
        ValueError: The key is not such a key, or a field of the card has the wrong type.
    """
    return sign_with_key(validated(card, "card"), keys.import_key(key))


def verify_card(card: AgentCard, trusted: Key | Sequence[Key]) -> None:
    """Check that a key which you trust has signed exactly this card. It needs the `auth` extra.

    Args:
        card: The card to check. Keys that it names or carries count for nothing.
        trusted: A public key as PEM text or as a JWK, a sequence of those, or a JWK Set.

    Raises:
        InvalidResponseError: The card is not signed, was changed after it was signed, or was signed by another key.
        ValueError: One of the trusted keys cannot be read.
    """
    verify_with_keys(card, keys.import_key_set(trusted))


def sign_with_key(card: AgentCard, key: Any) -> AgentCard:
    """Do what `sign_card` does, for a valid card and a key that is already imported."""
    # Envoi's types already write required fields always, and others only if they are set.
    payload = _canonical_json(msgspec.to_builtins(card))
    protected, _, signature = keys.sign(payload, key).split(".")
    return replace(card, signatures=[*card.signatures, AgentCardSignature(protected=protected, signature=signature)])


def verify_with_keys(card: AgentCard, trusted: Sequence[Any]) -> None:
    """Do what `verify_card` does, with keys that are already imported."""
    if not card.signatures:
        raise InvalidResponseError("The card is not signed")
    for form in _candidate_forms(card):
        try:
            payload = base64.urlsafe_b64encode(_canonical_json(form)).decode().rstrip("=")
        except ValueError as error:
            raise InvalidResponseError(f"The card has no canonical form: {error}") from None
        for signature in card.signatures[:_MAX_SIGNATURES]:
            if keys.verify(f"{signature.protected}.{payload}.{signature.signature}", trusted):
                return
    raise InvalidResponseError("The card was changed after it was signed, or its key is not one that you trust")


def _candidate_forms(card: AgentCard) -> Iterator[Json]:
    """Yield each JSON that the card's signer may have had. Each covers all that Envoi has read from the card."""
    received = source_json_of(card)
    # A signer may leave out fields that are not 1.0's, as Envoi does with those that it adds for older callers.
    if received is None or _uses_only_v10_fields(card, received):
        yield msgspec.to_builtins(card)
    if received is not None:
        yield _without_defaults(received, schema.type_info(AgentCard))
        yield received


def _uses_only_v10_fields(card: AgentCard, received: Json) -> bool:
    """Whether everything in the card was read from 1.0's fields, and nothing from those of an older version."""
    try:
        return convert(received, AgentCard) == card
    except A2AError:
        return False


def _without_defaults(value: Any, kind: schema.Type) -> Any:
    """Return the JSON without the fields that are null or have their default. Unknown fields stay as they are."""
    match kind, value:
        case schema.UnionType(types=[main_type, *_]), _:  # The only unions in a card are `X | None`.
            return _without_defaults(value, main_type)
        case schema.ListType(item_type=item_type), list():
            return [_without_defaults(item, item_type) for item in value]
        case schema.DictType(value_type=value_type), dict():
            return {key: _without_defaults(item, value_type) for key, item in value.items()}
        case schema.StructType(fields=fields), dict():
            result = dict(value)
            for field in fields:
                item = result.pop(field.encode_name, None)
                if item is not None and not _is_default(item, field):
                    result[field.encode_name] = _without_defaults(item, field.type)
            return result
    return value


def _is_default(value: Any, field: schema.Field) -> bool:
    """Whether the value is the field's default. A required field has a factory of its own, and so never counts."""
    if field.default_factory in (list, dict):
        return value in ([], {})
    return bool(value == field.default)


def _canonical_json(card: Json) -> bytes:
    """Return the bytes that are signed: the card without its signatures, in the canonical JSON of RFC 8785."""
    import rfc8785

    return rfc8785.dumps({name: value for name, value in card.items() if name != "signatures"})
