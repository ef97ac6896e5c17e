"""A drop-in for OxyGent's A2AClientAgent, which calls agents of any A2A version. It needs the `oxygent` extra."""

import contextlib
import json
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec

from .. import _extras
from .._client.client import Client
from .._client.conversation import Conversation
from .._client.interceptors import Call
from .._client.options import SendOptions
from .._client.reply import Reply
from .._engine.call import looks_secret
from .._protocol.answers import message_text
from .._protocol.content import Message, Part
from .._protocol.errors import A2AError, RequestTimeoutError
from .._protocol.tasks import ENDS_TURN, INTERRUPTED, Event, TaskState, as_stream_response, state_label
from .._terminal import escape_controls
from .._wire.legacy.writers import JSONRPC_03
from .._wire.operations import CARD_PATHS, GET, HTTP_JSON, JSONRPC, SEND

_extras.require("oxygent")

from oxygent.oxy.agents.a2a_client_agent import A2AClientAgent as _OxyClientAgent
from oxygent.oxy.agents.remote_agent import RemoteAgent as _OxyRemoteAgent
from oxygent.schemas import OxyRequest, OxyResponse, OxyState
from oxygent.utils.common_utils import EXCLUDED_HEADERS
from pydantic import PrivateAttr

__all__ = ["A2AClientAgent"]

# Headers that begin with these describe the request that came in, and not ours.
_NOT_FORWARDED = ("a2a-", "x-a2a-", "content-", "idempotency-", "transfer-", "origin", "expect", "upgrade")
_STATES = {state_label(state): state for state in TaskState}
_MIN_SECONDS = 0.001  # OxyGent allows a wait or a pause of zero, and a Client does not.


@dataclass
class _Progress:
    """How far one call has come. It is filled in along the way, so that a call that fails still reports it."""

    reply: Reply | None = None
    stream_deltas: list[str] = field(default_factory=list)
    polling: dict[str, Any] = field(default_factory=dict)


class A2AClientAgent(_OxyClientAgent):  # type: ignore[misc]
    """An OxyGent agent that passes each request on to an A2A agent. It takes the parameters of OxyGent's own class.

    Attributes:
        allow_credentials_to: As for a Client: other origins on the card that `headers` may be sent to.
    """

    allow_credentials_to: list[str] = []

    _envoi: Client = PrivateAttr()
    _polls: Counter[str] = PrivateAttr(default_factory=Counter)

    async def init(self) -> None:
        """Fetch the agent's card, whose description is the default for `desc`. OxyGent calls this as it starts."""
        self._envoi = await self._new_client()
        card = await self._envoi.card()
        self.desc: str = self.desc or card.description
        await _OxyRemoteAgent.init(self)  # It comes only now, since it describes the agent to models by `desc`.
        self.org = {"children": [{"name": self.name, "type": "agent", "desc": self.desc or self.name, "children": []}]}

    async def cleanup(self) -> None:
        """Close the connections to the agent."""
        if client := getattr(self, "_envoi", None):
            await client.close()

    async def get_task(
        self, task_id: str, metadata: dict[str, Any] | None = None, oxy_request: OxyRequest | None = None
    ) -> dict[str, Any]:
        """Get a task as it stands.

        Args:
            task_id: The task's id.
            metadata: The request's metadata.
            oxy_request: A request whose inbound headers are passed on, without credentials.

        Returns:
            The task, as the JSON of A2A 0.3.

        Raises:
            A2AError: The call has failed.
        """
        task = await self._envoi.get_task(task_id, metadata=metadata, headers=self._forwarded_headers(oxy_request))
        return _as_v03_json(task)

    async def cancel_task(self, task_id: str, oxy_request: OxyRequest | None = None) -> dict[str, Any]:
        """Cancel a task.

        Args:
            task_id: The task's id.
            oxy_request: A request whose inbound headers are passed on, without credentials.

        Returns:
            The task, as the JSON of A2A 0.3.

        Raises:
            A2AError: The call has failed.
        """
        task = await self._envoi.cancel_task(task_id, headers=self._forwarded_headers(oxy_request))
        return _as_v03_json(task)

    async def resubscribe(self, task_id: str, oxy_request: OxyRequest | None = None) -> list[dict[str, Any]]:
        """Follow a task until it has ended or waits for its caller.

        Args:
            task_id: The task's id.
            oxy_request: A request whose inbound headers are passed on, without credentials.

        Returns:
            Its events, as the JSON of A2A 0.3.

        Raises:
            A2AError: The call has failed.
        """
        updates = self._envoi.subscribe(task_id, until=ENDS_TURN, headers=self._forwarded_headers(oxy_request))
        return [_as_v03_json(update.event) async for update in updates]

    async def _execute(self, oxy_request: OxyRequest) -> OxyResponse:
        """Run one turn. A failure is returned and not raised, since OxyGent would then send the message again."""
        conversation = self._load_conversation(oxy_request)
        message = self._message(oxy_request)
        options = SendOptions(metadata=message.metadata, headers=self._forwarded_headers(oxy_request))
        progress = _Progress()
        failure = None
        try:
            if self.streaming:
                await _stream(conversation, message, options, progress)
            else:
                options["until"] = list(TaskState)  # Whatever the agent answers will do, since polling comes next.
                progress.reply = await conversation.send(message, **options)
            reply = progress.reply
            if reply is not None and reply.task is not None and self.enable_task_polling:
                progress.reply = await self._poll(reply, reply.task.id, oxy_request, progress.polling)
        except Exception as error:
            failure = error

        extra = _extra(conversation, progress)
        self._save_conversation(oxy_request, conversation, progress.reply)
        if failure is not None or progress.reply is None:
            return OxyResponse(state=OxyState.FAILED, output=f"The call to {self.name} failed: {failure}", extra=extra)
        state, output = _outcome(progress.reply)
        return OxyResponse(state=state, output=output, extra=extra)

    def _session_key(self) -> str:
        return f"_session_{self.name}"

    def _load_conversation(self, oxy_request: OxyRequest) -> Conversation:
        """The conversation that the request's arguments name, or else that of this agent's last call."""
        key = self._session_key()
        session = oxy_request.shared_data.get(key) or oxy_request.group_data.get(key) or {}
        context_id = oxy_request.arguments.get("context_id") or session.get("context_id") or ""
        task_id = oxy_request.arguments.get("task_id") or ""
        if not task_id and context_id == session.get("context_id") and not session.get("finished"):
            task_id = session["task_id"]
        return self._envoi.conversation(context_id, task_id)

    def _save_conversation(self, oxy_request: OxyRequest, conversation: Conversation, reply: Reply | None) -> None:
        task = reply.task if reply else None
        session = {
            "context_id": conversation.context_id,
            "task_id": task.id if task else conversation.save()["task_id"],
            "finished": task is not None and task.status.state.is_terminal,
        }
        key = self._session_key()
        oxy_request.shared_data[key] = session
        oxy_request.group_data[key] = session  # It outlasts this request: OxyGent carries it along `from_trace_id`.

    async def _poll(self, reply: Reply, task_id: str, oxy_request: OxyRequest, report: dict[str, Any]) -> Reply:
        """Wait for the task to ask or to reach one of `task_terminal_states`. `report` is told how that went."""
        state_names = [name.lower() for name in self.task_terminal_states]
        until = INTERRUPTED | {_STATES[name] for name in state_names if name in _STATES}
        began = time.monotonic()
        report["poll_state"] = state_label(reply.state)
        self._polls[task_id] = 0
        try:
            if reply.message is None and not reply.state.is_terminal and reply.state not in until:
                reply = await self._envoi.wait(
                    reply,
                    until=until,
                    timeout=max(self.task_poll_max_wait_seconds, _MIN_SECONDS),
                    poll_interval=max(self.task_poll_interval_seconds, _MIN_SECONDS),
                    headers=self._forwarded_headers(oxy_request),
                )
            report["poll_state"] = state_label(reply.state)
            return reply
        except A2AError as error:
            report["poll_state"] = "timeout" if isinstance(error, RequestTimeoutError) else "poll_error"
            raise
        finally:
            report["poll_rounds"] = self._polls.pop(task_id, 0)
            report["poll_wait_seconds"] = round(time.monotonic() - began, 3)

    def _intercept(self, call: Call) -> None:
        """Make a plain send block although any state will do, and count the polls for each task."""
        if call.operation == SEND.name and not self.streaming:
            call.request.configuration.return_immediately = False
        if call.operation == GET.name and call.request.id in self._polls:
            self._polls[call.request.id] += 1

    async def _new_client(self) -> Client:
        options: dict[str, Any] = {
            "binding": [JSONRPC, HTTP_JSON],
            "headers": _clean_headers(self.headers),
            "metadata": self.metadata,
            "timeout": self.timeout,
            "stream_suffix": "/stream" if self.append_stream_suffix_to_url else "",
            "allow_credentials_to": self.allow_credentials_to,
            "interceptors": [self._intercept],
        }
        if self.agent_card_url:
            endpoint = await _endpoint_for(self.agent_card_url, options)
            return Client(self.agent_card_url, endpoint=endpoint, **options)
        card_path = self.card_path
        if f"/{(card_path or '').lstrip('/')}" in (*CARD_PATHS, "/"):
            card_path = None  # It is one of the usual places, so each of them is tried.
        return Client(str(self.server_url), card_path=card_path, **options)

    def _message(self, oxy_request: OxyRequest) -> Message:
        arguments = oxy_request.arguments
        metadata = dict(self.metadata)
        if isinstance(arguments.get("metadata"), dict):
            metadata |= arguments["metadata"]
        references = arguments.get("reference_task_ids") or arguments.get("referenceTaskIds")
        if not isinstance(references, list):
            references = []
        return Message(
            parts=[Part(text=oxy_request.get_query() or json.dumps(arguments, ensure_ascii=False))],
            metadata=metadata or None,
            reference_task_ids=[str(task_id) for task_id in references if task_id],
        )

    def _forwarded_headers(self, oxy_request: OxyRequest | None) -> dict[str, str]:
        """The headers that OxyGent's own caller sent, less credentials and those that `headers` sets."""
        if oxy_request is None:
            return {}
        inbound = _clean_headers(oxy_request.get_shared_data("_headers", {}))
        own_names = {name.lower() for name in self.headers}
        forwarded = {}
        for name, value in inbound.items():
            lowered = name.lower()
            is_withheld = looks_secret(lowered) or lowered.startswith(_NOT_FORWARDED) or lowered in own_names
            if value.isascii() and not is_withheld:
                forwarded[name] = value
        return forwarded


async def _endpoint_for(card_url: str, options: dict[str, Any]) -> str:
    """Where calls go: to the host that has the card, with the query of the card's URL.

    The path is the one above `/.well-known/` or, for a card that is elsewhere, that of its first interface.
    """
    url = urlsplit(card_url)
    base, well_known, _ = url.path.partition("/.well-known/")
    if well_known:
        path = base + "/"
    else:
        async with Client(card_url, **options) as client:
            card = await client.card()
        path = urlsplit(card.supported_interfaces[0].url).path
    return urlunsplit(url._replace(path=path, fragment=""))


async def _stream(conversation: Conversation, message: Message, options: SendOptions, progress: _Progress) -> None:
    async for update in conversation.stream(message, **options):
        progress.reply = update.reply
        if update.replaced:
            progress.stream_deltas.clear()
        if update.text:
            progress.stream_deltas.append(update.text)
            _echo(update.text)


def _clean_headers(headers: Any) -> dict[str, str]:
    """The headers as text, without those that OxyGent never passes on."""
    if not isinstance(headers, dict):
        return {}
    present = {str(name): str(value) for name, value in headers.items() if name and value is not None}
    return {name: value for name, value in present.items() if name.lower() not in EXCLUDED_HEADERS}


def _echo(text: str) -> None:
    """Print streamed text. A failure to print is ignored, since it must not cost the answer."""
    with contextlib.suppress(UnicodeError, OSError):
        print(escape_controls(text) if sys.stdout.isatty() else text, end="", flush=True)


def _extra(conversation: Conversation, progress: _Progress) -> dict[str, Any]:
    """The `extra` of the response."""
    extra: dict[str, Any] = {
        "polling": progress.polling,
        "stream_deltas": progress.stream_deltas,
        "final_task": None,
        "context_id": conversation.context_id or None,
        "task_id": None,
    }
    task = progress.reply.task if progress.reply else None
    if task is not None:
        extra.update(final_task=_as_v03_json(task), task_id=task.id, state=state_label(task.status.state))
    return extra


def _outcome(reply: Reply) -> tuple[OxyState, str]:
    """The state and the output of the response. A question counts as completed, and is part of the output."""
    text = reply.text.strip()
    if not text and reply.data is not None:
        text = json.dumps(reply.data, ensure_ascii=False)
    closing_text = message_text(reply.message) if reply.message else ""
    if reply.task is None:
        return OxyState.COMPLETED, text
    if reply.state.is_interrupted or reply.state is TaskState.COMPLETED:
        lines = [text]
        if closing_text.strip() != text:
            lines.append(closing_text.strip())
        return OxyState.COMPLETED, "\n".join(line for line in lines if line)
    if not reply.state.is_terminal:
        if reply.message:
            return OxyState.COMPLETED, text
        return OxyState.RUNNING, f"The task is still {state_label(reply.state)}."
    state = OxyState.CANCELED if reply.state is TaskState.CANCELED else OxyState.FAILED
    ending = f": {closing_text}" if closing_text else "."
    return state, f"The task ended as {state_label(reply.state)}{ending}"


def _as_v03_json(event: Event) -> dict[str, Any]:
    """An event as the JSON of A2A 0.3, which is what OxyGent's methods return."""
    status = getattr(event, "status", None)
    is_final = status is not None and status.state in ENDS_TURN
    return JSONRPC_03.event(msgspec.to_builtins(as_stream_response(event)), final=is_final)
