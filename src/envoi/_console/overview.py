"""Who the agent is, what is wrong with its card, and whether it can be called with the page's credentials."""

import math
from typing import Any

import msgspec

from .._engine import idempotency
from .._inspect.card import Defect
from .._inspect.check import check_card, published_card
from .._inspect.tap import Tap
from .._protocol.cards import AgentCard
from .._protocol.errors import (
    A2AError,
    HTTPError,
    InvalidResponseError,
    TransportError,
    VersionNotSupportedError,
)
from .._protocol.files import UploadLimits
from .._protocol.ids_and_times import new_id
from .._protocol.skills import input_schemas
from . import forms
from .session import Parameters, Session, error_kind
from .targets import Target
from .traffic import routine

_MAX_INLINE_BYTES = 36_000_000  # This limits a message's files together, since they pass through memory.
_BESIDE_FILES_BYTES = 16 * 1024
_BYTES_PER_BASE64_CHARACTER = 3 / 4
_MAX_JAVASCRIPT_INTEGER = 2**53
_TIMEOUT_SECONDS = 5


class Check(Parameters):
    """A check of the agent. Without `probes` it fetches only the card, which counts against no rate limit."""

    probes: bool = True


async def check(session: Session, params: Check) -> None:
    """The route that tells of the agent. It fails if the agent cannot be called."""
    tap = Tap(session.traffic.http)
    try:
        card = await session.client.card(timeout=_TIMEOUT_SECONDS)
    except A2AError as error:
        session.target.card = None
        if error_kind(error) == "refused":
            fix = "Serve it as JSON at /.well-known/agent-card.json"
            await session.emit({"defects": _masked(session, [Defect("8.2", f"It cannot be read: {error}", fix)])})
        raise
    session.target.card = card
    overview = _overview_of(card, session)
    overview["published"] = published_card(session.url, tap).decode("utf-8-sig")
    await session.emit({"agent": overview | {"defects": _masked(session, check_card(session.url, tap))}})
    if params.probes or not tap.exchanges:  # A card in a file shows nothing about the agent.
        await _probe(session)


def inline_limit(card: AgentCard, target: Target) -> int:
    """How many bytes of files a message may carry in itself, as base64."""
    uploads = UploadLimits.on(card)
    request_bytes = min(target.max_request_bytes, uploads.max_request_bytes if uploads else math.inf)
    room = max(0, request_bytes - _BESIDE_FILES_BYTES)
    return int(min(_MAX_INLINE_BYTES, room * _BYTES_PER_BASE64_CHARACTER))


def _overview_of(card: AgentCard, session: Session) -> dict[str, Any]:
    uploads = UploadLimits.on(card)
    schemas = input_schemas(card)
    capabilities = msgspec.to_builtins(card.capabilities)
    return {
        "name": card.name,
        "description": card.description,
        "version": card.version,
        "skills": [
            {
                "id": skill.id,
                "name": skill.name,
                "description": skill.description,
                "tags": skill.tags,
                "form": forms.for_skill(schemas[skill.id]) if skill.id in schemas else None,
            }
            for skill in card.skills
        ],
        "interfaces": [
            {"binding": each.protocol_binding, "version": each.protocol_version, "url": session.masker.text(each.url)}
            for each in card.supported_interfaces
        ],
        "capabilities": [name for name, value in capabilities.items() if value is True],
        "schemes": list(card.security_schemes),
        "inlineLimit": inline_limit(card, session.target),
        "uploadLimit": None if uploads is None else min(uploads.max_file_bytes, _MAX_JAVASCRIPT_INTEGER),
        "isEnvoi": session.target.is_envoi(card),
        "hasInbox": session.target.has_inbox,
        "repeatsSafely": idempotency.is_declared_on(card),
    }


async def _probe(session: Session) -> None:
    """Find out whether the agent answers, by asking for an unknown task. That is harmless, and in every version."""
    try:
        with routine():
            await session.client.get_task(new_id(), timeout=_TIMEOUT_SECONDS)
    except (TransportError, VersionNotSupportedError) as error:
        await session.emit({"defects": _masked(session, _defects_shown_by(error))})
        raise
    except A2AError:
        pass  # That is an answer in the protocol, so the agent is there and has let us in.


def _defects_shown_by(error: A2AError) -> list[Defect]:
    if isinstance(error, HTTPError) and error.status_code in (401, 403, 429):
        return []
    if isinstance(error, VersionNotSupportedError):
        return [Defect("8.3.1", f"No interface can be used: {error}", "Offer JSONRPC, HTTP+JSON or GRPC, in 1.0")]
    if isinstance(error, HTTPError | InvalidResponseError):
        return [
            Defect("8.3.1", f"Its address does not speak A2A: {error}", "Publish the address that the agent serves")
        ]
    return [Defect("8.3.1", f"Its address does not answer: {error}", "Start the agent there, or correct the address")]


def _masked(session: Session, defects: list[Defect]) -> list[dict[str, Any]]:
    return [
        {
            "section": each.section,
            "problem": session.masker.text(each.problem),
            "fix": each.fix,
            "isError": each.is_error,
        }
        for each in dict.fromkeys(defects)
    ]
