"""Signed cards: a JWS over the card's canonical form, as in §8.4 of the specification."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from .._protocol.cards import AgentCard, AgentCardSignature
from .._protocol.errors import InvalidResponseError
from .._protocol.protojson import validated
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
    protected, _, signature = keys.signed(_canonical(card), key).split(".")
    return replace(card, signatures=[*card.signatures, AgentCardSignature(protected=protected, signature=signature)])


def verify_with(card: AgentCard, trusted: Sequence[Any]) -> None:
    if not card.signatures:
        raise InvalidResponseError("The card is not signed")
    try:
        payload = base64.urlsafe_b64encode(_canonical(card)).decode().rstrip("=")
    except ValueError as error:
        raise InvalidResponseError(f"The card has no canonical form: {error}") from None
    signatures = card.signatures[:_MAX_SIGNATURES]
    if not any(keys.verified(f"{each.protected}.{payload}.{each.signature}", trusted) for each in signatures):
        raise InvalidResponseError("The card was changed after it was signed, or its key is not one that you trust")


def _canonical(card: AgentCard) -> bytes:
    """Envoi's types already write required fields always, and others only if they are set."""
    import rfc8785

    return rfc8785.dumps(msgspec.to_builtins(replace(card, signatures=[])))
