"""One call of a tool: sending to the agent, and putting its reply so that a model cannot mistake it."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from ..._client.client import Client
from ..._client.reply import Reply, Update
from ..._protocol.answers import words_of
from ..._protocol.content import Part
from ..._protocol.errors import A2AError, TransportError
from ..._protocol.tasks import TaskState, in_words

_CANCEL_SECONDS = 5
# The path of an agent's URL may hold a token, which a model must not be shown.
_URL_PATH = re.compile(r"(https?://[^/\s]+)/\S*?(?=:?\s|$)")
ARGUMENTS = """Args:
    message: What to say to the agent.
    context_id: From an earlier result, to go on with that conversation.
    task_id: From a result whose outcome is "question", to answer it.
"""
_OUTCOMES = {
    TaskState.COMPLETED: "answer",
    TaskState.INPUT_REQUIRED: "question",
    TaskState.AUTH_REQUIRED: "needs authorization",
}


async def ask(
    client: Client,
    content: str | dict[str, Any],
    *,
    skill: str | None = None,
    context_id: str = "",
    task_id: str = "",
    on_update: Callable[[Update], Awaitable[None]] | None = None,
) -> dict[str, Any]:
    """The tool's result. A call that is cancelled cancels its task."""
    updates = client.stream(content, skill=skill, context_id=context_id, task_id=task_id)
    update = None
    try:
        async with contextlib.aclosing(updates):
            async for update in updates:
                if on_update is not None:
                    await on_update(update)
    except (A2AError, asyncio.CancelledError) as error:
        if update is not None and update.task is not None:  # nobody will read its result
            # AnyIO, on which these frameworks run, would cancel every further await too.
            with anyio.CancelScope(shield=True), contextlib.suppress(A2AError):
                await client.cancel_task(update.task.id, timeout=_CANCEL_SECONDS)
        if isinstance(error, A2AError):
            reason = _URL_PATH.sub(r"\1", error.message) if isinstance(error, TransportError) else error.message
            return {"outcome": "failed", "reason": reason}
        raise
    assert update is not None
    return _result(update.reply)


def _result(reply: Reply) -> dict[str, Any]:
    outcome, closing = _OUTCOMES.get(reply.state, "failed"), words_of(reply.message) if reply.message else ""
    result: dict[str, Any] = {"outcome": outcome}
    if outcome == "answer":
        result["answer"] = reply.text
    else:
        result["question" if outcome == "question" else "reason"] = closing or f"The task is {in_words(reply.state)}"
    if outcome != "failed":
        data = [part.data for part in reply._attachments() if part.kind == "data"]
        extras: dict[str, Any] = {"data": data, "files": list(map(_named, reply.files))}
        if reply.text != closing:
            extras |= {"note": closing} if outcome == "answer" else {"output_so_far": reply.text}
        result |= {name: value for name, value in extras.items() if value}
    carrier = reply.task or reply.message
    result["context_id"] = carrier.context_id if carrier else ""
    return result | ({"task_id": reply.task.id} if reply.task and reply.state.is_interrupted else {})


def _named(file: Part) -> str:
    return file.url or file.filename or "a file with no name"
