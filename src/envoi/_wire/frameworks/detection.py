"""Telling from a send which framework's client made it. Few of them name themselves, so they are known by habits."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import UNSET

from ..._protocol.content import Message
from ..._protocol.requests import SendMessageRequest
from ..versions import V03
from . import profiles

# ADK asks for this with `use_legacy=False`.
_ADK_EXTENSION = "https://google.github.io/adk-docs/a2a/a2a-extension/"
# ADK marks what its user wrote with this, and introduces what its other agents wrote with the words below.
_ADK_USER_MARK = "is_user_input"
_ADK_PREAMBLE = re.compile(r"For context:(\Z| below is a transcript of what another agent did)")
# LiteLLM's `completion` writes a chat as lines that begin with a role. Its other client reads the whole protocol.
_CHAT_LINE = re.compile(r"\w+: ")


class _Message(msgspec.Struct, rename="camel"):
    kind: Any = None
    reference_task_ids: Any = UNSET


class _Params(msgspec.Struct):
    message: _Message | None = None
    configuration: Any = None


class _Envelope(msgspec.Struct):
    """The few fields of a JSON-RPC request that tell clients apart, and that are lost once it has been read as 1.0."""

    id: Any = None
    params: _Params | None = None


def profile_for(
    request: SendMessageRequest, version: str, headers: Mapping[str, str], body: bytes
) -> profiles.Profile | None:
    """Return the profile of the client that made this send, or None if it needs none."""
    message = request.message
    user_agent = headers.get("user-agent", "")
    if "agent-framework-python/" in user_agent:
        return profiles.AgentFramework()
    if _is_adk(message, headers):
        return profiles.Adk()
    # The remaining clients all speak 0.3 without saying so.
    if version != V03 or "a2a-version" in headers:
        return None
    if user_agent.startswith("litellm/") and _CHAT_LINE.match(message.text):
        return profiles.LiteLlm()
    if user_agent.startswith("python-httpx"):
        return _profile_by_envelope(request, body)
    return None


def began_with_adk(history: list[Message]) -> bool:
    """Whether ADK sent a task's first message."""
    return bool(history) and _is_adk(history[0], {})


def _profile_by_envelope(request: SendMessageRequest, body: bytes) -> profiles.Profile | None:
    try:
        envelope = msgspec.json.decode(body, type=_Envelope)
    except msgspec.DecodeError:
        return None
    params = envelope.params
    if params is None or params.message is None:
        return None
    # Agno uses one id for the request and its message, and leaves out the message's kind.
    if envelope.id == request.message.message_id and not params.message.kind and not params.configuration:
        return profiles.Agno()
    # CrewAI always lists the tasks that it refers to, even if there are none, and by default takes only JSON.
    takes_only_json = request.configuration and request.configuration.accepted_output_modes == ["application/json"]
    if takes_only_json and params.message.reference_task_ids is not UNSET:
        return profiles.CrewAi()
    return None


def _is_adk(message: Message, headers: Mapping[str, str]) -> bool:
    if _ADK_EXTENSION in (headers.get("a2a-extensions") or headers.get("x-a2a-extensions", "")):
        return True
    for part in message.parts:
        if part.metadata and _ADK_USER_MARK in part.metadata:
            return True
        if part.text and _ADK_PREAMBLE.match(part.text):
            return True
    return False
