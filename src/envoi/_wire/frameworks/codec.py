"""A binding's codec, with a framework's profile applied to what it writes."""

from collections.abc import Mapping
from typing import Any

from ..._protocol.content import Message
from ..._protocol.errors import A2AError
from ..._protocol.protojson import decode, encode
from ..._protocol.requests import SendMessageRequest
from ..._protocol.tasks import Event, StreamResponse, as_stream_response
from ..binding import ServerCodec
from ..operations import STREAM, Operation
from .detection import began_with_adk, profile_for
from .profiles import Adk, Profile


def codec_for_caller(
    codec: ServerCodec, operation: Operation, request: SendMessageRequest, headers: Mapping[str, str], body: bytes
) -> ServerCodec:
    """Return the codec that writes the answer to this send. For most callers it is the one given."""
    profile = profile_for(request, codec.version, headers, body)
    if profile is None and not (operation is STREAM and request.message.task_id):
        return codec
    return _ProfileCodec(codec, profile)


class _ProfileCodec:
    """Implements `ServerCodec` by wrapping another.

    It may begin without a profile. A streamed answer to a question has no marks if it is ADK's, so that is decided by
    the history of the task which opens the stream.
    """

    def __init__(self, codec: ServerCodec, profile: Profile | None) -> None:
        self.version = codec.version
        self.media_type = codec.media_type
        self._codec = codec
        self._profile = profile
        self._is_decided = profile is not None

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        return self._codec.read_request(body)

    def note_alias(self, alias: str) -> None:
        self._codec.note_alias(alias)

    def write_result(self, result: bytes) -> bytes:
        task = decode(result, StreamResponse).task
        if task is not None and self._profile is not None:
            result = encode(as_stream_response(self._profile.result(task)))
        return self._codec.write_result(result)

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> bytes:
        if not self._is_decided:
            self._is_decided = True
            task = decode(events[0], StreamResponse).task
            if task and began_with_adk(task.history):
                self._profile = Adk()
        if self._profile is None:
            return self._codec.write_events(events, last=last, fresh=fresh)
        changed: list[Event] = []
        try:
            for document in events:
                event = decode(document, StreamResponse).event
                assert event is not None
                if isinstance(event, Message):
                    changed.append(event)
                else:
                    changed += self._profile.events(event)
        except A2AError as error:
            return self._write(changed, last=False, fresh=fresh) + self._codec.write_error_event(error)
        return self._write(changed, last=last, fresh=fresh)

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        status, body = self._codec.write_error(error)
        if self._profile is not None and self._profile.reads_http_status:
            status = error._http_status
        return status, body

    def write_error_event(self, error: A2AError) -> bytes:
        return self._codec.write_error_event(error)

    def _write(self, events: list[Event], *, last: bool, fresh: bool) -> bytes:
        if not events:
            return b""
        return self._codec.write_events([encode(as_stream_response(event)) for event in events], last=last, fresh=fresh)
