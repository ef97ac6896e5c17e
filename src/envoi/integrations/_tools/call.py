"""One call of a tool: sending to the agent, and wording its reply so that a model cannot mistake it."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from ..._client.client import Client
from ..._client.reply import Reply, Update
from ..._protocol.answers import message_text
from ..._protocol.errors import A2AError, TransportError
from ..._protocol.tasks import TaskState, state_label

_CANCEL_TIMEOUT_SECONDS = 5
# The path of an agent's URL may hold a token, which a model must not be shown.
_URL_PATH = re.compile(r"(https?://[^/\s]+)/\S*?(?=:?\s|$)")
# Models read this in the description of the tool that takes any message.
ARGUMENTS_DOC = """Args:
    message: What to say to the agent.
    context_id: From an earlier result, to go on with that conversation.
    task_id: From a result whose outcome is "question", to answer it.
"""
_OUTCOMES = {
    TaskState.COMPLETED: "answer",
    TaskState.INPUT_REQUIRED: "question",
    TaskState.AUTH_REQUIRED: "needs authorization",
}


async def call_agent(
    client: Client,
    content: str | dict[str, Any],
    *,
    skill: str | None = None,
    context_id: str = "",
    task_id: str = "",
    on_update: Callable[[Update], Awaitable[None]] | None = None,
) -> dict[str, Any]:
    """Send to the agent, and return the tool's result. An A2AError becomes a result too.

    A call that fails or is canceled cancels its task, since nobody will read what comes of that.
    """
    updates = client.stream(content, skill=skill, context_id=context_id, task_id=task_id)
    update = None
    try:
        async with contextlib.aclosing(updates):
            async for update in updates:
                if on_update is not None:
                    await on_update(update)
    except asyncio.CancelledError:
        await _cancel_task_of(update, client)
        raise
    except A2AError as error:
        await _cancel_task_of(update, client)
        return {"outcome": "failed", "reason": _reason_for(error)}
    assert update is not None
    return _result_of(update.reply)


async def _cancel_task_of(update: Update | None, client: Client) -> None:
    if update is None or update.task is None:
        return
    # These frameworks run on AnyIO, which without the shield would cancel every further await too.
    with anyio.CancelScope(shield=True), contextlib.suppress(A2AError):
        await client.cancel_task(update.task.id, timeout=_CANCEL_TIMEOUT_SECONDS)


def _reason_for(error: A2AError) -> str:
    if isinstance(error, TransportError):
        return _URL_PATH.sub(r"\1", error.message)
    return error.message


def _result_of(reply: Reply) -> dict[str, Any]:
    """The tool's result for a reply. A failure has none of the partial output, which could pass for an answer."""
    outcome = _OUTCOMES.get(reply.state, "failed")
    closing_text = message_text(reply.message) if reply.message else ""
    result: dict[str, Any] = {"outcome": outcome}
    if outcome == "answer":
        result["answer"] = reply.text
    else:
        key = "question" if outcome == "question" else "reason"
        result[key] = closing_text or f"The task is {state_label(reply.state)}"
    if outcome != "failed":
        result |= _other_output(reply, closing_text)
    task_or_message = reply.task or reply.message
    result["context_id"] = task_or_message.context_id if task_or_message else ""
    if reply.task and reply.state.is_interrupted:
        result["task_id"] = reply.task.id
    return result


def _other_output(reply: Reply, closing_text: str) -> dict[str, Any]:
    """What a reply has beside its answer or its question. Whatever is empty is left out."""
    output: dict[str, Any] = {
        "data": [part.data for part in reply._attachments() if part.kind == "data"],
        "files": [file.url or file.filename or "a file with no name" for file in reply.files],
    }
    if reply.text != closing_text:
        if reply.state is TaskState.COMPLETED:
            output["note"] = closing_text
        else:
            output["output_so_far"] = reply.text
    return {name: value for name, value in output.items() if value}
