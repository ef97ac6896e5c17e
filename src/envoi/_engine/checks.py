"""What a request must satisfy before it touches a task."""

import functools

from .._protocol.cards import AgentCard
from .._protocol.content import Message, Part, Role
from .._protocol.errors import (
    ContentTypeNotSupportedError,
    ExtensionSupportRequiredError,
    UnsupportedOperationError,
    invalid_field,
    quoted,
)
from .._stores.records import Owner
from .call import RequestInfo

# Ids and tenants are limited since they are indexed, and a context's id is repeated in every event.
_MAX_ID_LENGTH = 256
# Python 3.11 is slow to look up a member of an enum.
_UNSPECIFIED = Role.UNSPECIFIED
_USER = Role.USER


class Checks:
    """Holds requests to the agent's card and the server's limits. Each method raises the error that the caller gets."""

    def __init__(self, card: AgentCard, extended_card: AgentCard | None, max_parts: int) -> None:
        cards = [card, extended_card] if extended_card else [card]
        modes = [mode for each in cards for mode in each.default_input_modes]
        modes += [mode for each in cards for skill in each.skills for mode in skill.input_modes]
        # A bare "text" stands for "text/*". The dict is a set that keeps the card's order, for the error.
        self._input_modes = dict.fromkeys(_essence(mode if "/" in mode else f"{mode}/*") for mode in modes)
        self._required_extensions = [extension.uri for extension in card.capabilities.extensions if extension.required]
        self._offers_streaming = card.capabilities.streaming
        self._max_parts = max_parts

    def streaming(self) -> None:
        """Refuse a stream if the card does not offer streaming."""
        if not self._offers_streaming:
            raise UnsupportedOperationError("This agent does not stream: its card has capabilities.streaming off")

    def extensions(self, call: RequestInfo) -> None:
        """Refuse a send that does not ask for every extension that the card requires."""
        for uri in self._required_extensions:
            if uri not in call.extensions():
                raise ExtensionSupportRequiredError(
                    f"This agent requires the extension {uri}. Name it in the A2A-Extensions header."
                )

    def message(self, message: Message) -> None:
        """Refuse a message that is incomplete, too large or of the wrong media type. Its role is set to the user's."""
        if not message.message_id:
            raise invalid_field("message.messageId", "is required")
        if message.role is _UNSPECIFIED:
            raise invalid_field("message.role", "is required")
        message.role = _USER  # Otherwise a caller could put words into the history as the agent's.
        if not message.parts:
            raise invalid_field("message.parts", "needs at least one part")
        if max(len(message.parts), len(message.reference_task_ids)) > self._max_parts:
            raise invalid_field("message", f"may have {self._max_parts} parts, and as many references (max_parts)")
        if message.context_id or message.task_id:
            _check_id_length(message.context_id, "message.contextId")
            _check_id_length(message.task_id, "message.taskId")
        if "*/*" not in self._input_modes:
            self.media_types(message.parts, "message.parts")

    def media_types(self, parts: list[Part], field: str) -> None:
        """Refuse a part whose media type is not among the card's input modes."""
        for index, part in enumerate(parts):
            media_type = _essence(part.media_type)
            if not media_type:
                continue
            matching_modes = {media_type, media_type.partition("/")[0] + "/*", "*/*"}
            if self._input_modes.keys().isdisjoint(matching_modes):
                raise ContentTypeNotSupportedError(
                    f"{field}[{index}] is {quoted(media_type)}, but this agent takes {', '.join(self._input_modes)}"
                )


def owner_of(call: RequestInfo, tenant: str) -> Owner:
    """Whose tasks the request is about."""
    return _owner(call.caller.id, tenant)


@functools.lru_cache(maxsize=256)
def _owner(caller: str, tenant: str) -> Owner:
    """A checked Owner. It is cached, since most requests come from a caller who has been seen before."""
    _check_id_length(tenant, "tenant")
    return Owner(caller, tenant)


def _check_id_length(value: str, field: str) -> None:
    if len(value) > _MAX_ID_LENGTH:
        raise invalid_field(field, f"is longer than {_MAX_ID_LENGTH} characters")


def _essence(media_type: str) -> str:
    """A media type without its parameters, in lower case."""
    return media_type.partition(";")[0].strip().lower()
