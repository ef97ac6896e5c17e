"""Idempotency keys: a send that is repeated gets the first one's outcome, and runs nothing."""

import hashlib

import msgspec
from msgspec.structs import replace

from .._protocol.cards import AgentCard
from .._protocol.errors import InvalidParamsError
from .._protocol.files import with_ids_for_addresses
from .._protocol.ids_and_times import now_micros
from .._protocol.requests import SendMessageRequest
from .._stores.base import Store
from .._stores.records import Key, Owner
from .._wire.versions import V01
from .call import RequestInfo

EXTENSION = "urn:envoi:idempotency-key:v1"
# This marks a key that a client made up for its own retries, which must not override the server's retention.
RETRY_PREFIX = "envoi-retry-"
_LIFETIME = 24 * 3600 * 1_000_000

_canonical = msgspec.json.Encoder(order="sorted").encode


def is_declared_on(card: AgentCard) -> bool:
    """Whether the agent says that a send is safe to repeat with its key."""
    return any(each.uri == EXTENSION for each in card.capabilities.extensions)


def key_of(request: SendMessageRequest, call: RequestInfo, owner: Owner, *, by_message_id: bool) -> Key | None:
    """The send's idempotency key, if it has one. Both digests are stored, so how they are made is a stored format."""
    message = request.message
    header = call.headers.get("idempotency-key", "")
    # The message id serves a client's own retries just as well, except in 0.1, which has none.
    if header and not (by_message_id and header.startswith(RETRY_PREFIX) and call.version != V01):
        name = "Idempotency-Key", header
    elif by_message_id:
        name = "messageId", message.message_id
    else:
        return None
    # A client may make up a new message id for each try, and ask for the answer in another way.
    names_context = not message.task_id or call.version == V01
    said = replace(message, message_id="", context_id=message.context_id if names_context else "")
    content = _digest((said, request.metadata or {}))
    return Key(_digest((*owner, *name)), content, "", 0, now_micros() + _LIFETIME, not name[1].startswith(RETRY_PREFIX))


async def first_use(store: Store, key: Key) -> Key | None:
    """The key as its first send left it, with that send's task and turn."""
    first = await store.find_key(key.digest)
    if first is not None and first.content != key.content:
        raise InvalidParamsError(
            "This Idempotency-Key, or this messageId on a server with dedupe_messages, "
            "was already used for a different message"
        )
    return first


def _digest(value: object) -> str:
    return hashlib.sha256(with_ids_for_addresses(_canonical(value))).hexdigest()
