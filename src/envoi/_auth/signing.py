"""Signed cards: a JWS over the card's canonical form, as in §8.4 of the specification."""

import base64
import contextlib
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

_MAX_SIGNATURES = 16


def sign_card(card: AgentCard, key: Key) -> AgentCard:
    """A copy with one more signature. `key` is a private key, as PEM or as a JWK, whose `kid` and `alg` are used."""
    return signed_with(validated(card, "card"), keys.imported(key))


def verify_card(card: AgentCard, trusted: Key | Sequence[Key]) -> None:
    """Raise InvalidResponseError unless one of these public keys, or of this JWK Set, signed exactly this card."""
    verify_with(card, keys.all_imported(trusted))


def signed_with(card: AgentCard, key: Any) -> AgentCard:
    # Envoi's types already write required fields always, and others only if they are set.
    protected, _, signature = keys.signed(_canonical(msgspec.to_builtins(card)), key).split(".")
    return replace(card, signatures=[*card.signatures, AgentCardSignature(protected=protected, signature=signature)])


def verify_with(card: AgentCard, trusted: Sequence[Any]) -> None:
    if not card.signatures:
        raise InvalidResponseError("The card is not signed")
    signatures = card.signatures[:_MAX_SIGNATURES]
    for form in _forms_of(card):
        try:
            payload = base64.urlsafe_b64encode(_canonical(form)).decode().rstrip("=")
        except ValueError as error:
            raise InvalidResponseError(f"The card has no canonical form: {error}") from None
        if any(keys.verified(f"{each.protected}.{payload}.{each.signature}", trusted) for each in signatures):
            return
    raise InvalidResponseError("The card was changed after it was signed, or its key is not one that you trust")


def _forms_of(card: AgentCard) -> Iterator[Json]:
    """The JSON that its signer may have had. Each form covers all that Envoi has read from the card."""
    received = source_json_of(card)
    # A signer may leave out fields that are not 1.0's, as Envoi does with those that it adds for older callers.
    if received is None or _is_all_in_fields_of_10(card, received):
        yield msgspec.to_builtins(card)
    if received is not None:
        yield _without_defaults(received, schema.type_info(AgentCard))
        yield received


def _is_all_in_fields_of_10(card: AgentCard, received: Json) -> bool:
    with contextlib.suppress(A2AError):
        return convert(received, AgentCard) == card
    return False


def _without_defaults(value: Any, kind: schema.Type) -> Any:
    """Fields that Envoi does not know stay as they are."""
    match kind, value:
        case schema.UnionType(types=options), _:
            return _without_defaults(value, options[0])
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
    """A field that the protocol requires has a factory of its own, and so is never left out."""
    if field.default_factory in (list, dict):
        return value in ([], {})
    return bool(value == field.default)


def _canonical(card: Json) -> bytes:
    import rfc8785

    return rfc8785.dumps({name: value for name, value in card.items() if name != "signatures"})
