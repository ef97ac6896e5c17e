"""The console's routes for messages and tasks. They call one agent, which is chosen at the start."""

import contextlib
from typing import Any

import msgspec

from .._engine.idempotency import RETRY_PREFIX
from .._protocol.cards import AgentCard
from .._protocol.content import Message, Part, Role
from .._protocol.errors import TaskNotCancelableError, quoted
from .._protocol.files import UNKNOWN_TYPE, UploadLimits, too_large_message
from .._protocol.questions import schema_in
from .._protocol.requests import ListTasksRequest
from .._protocol.skills import input_schemas, set_skill
from .._protocol.tasks import Task, TaskState, state_label
from .._server.addresses import Addresses
from .._wire import operations
from . import forms, overview
from .app import PageApp
from .following import Follower
from .frames import prompt_of
from .session import ANSWER_SECONDS, Parameters, Session, route_for
from .targets import Target
from .traffic import routine

_PAGE_SIZE = 25
_PREVIEW_CHARACTERS = 200


class _File(msgspec.Struct, rename="camel"):
    """An attached file. One that was uploaded has a `url`. The others' bytes follow the parameters, in order."""

    name: str
    size: int
    media_type: str = ""
    url: str | None = None


class _Send(Parameters):
    """A message to send. One to a task names the `prompt` that the page was showing. `form` has each field's text."""

    message_id: str
    text: str = ""
    files: list[_File] = []
    skill: str = ""
    form: dict[str, str] | None = None
    context_id: str = ""
    task_id: str = ""
    prompt: str = ""


class _Upload(Parameters):
    """A file to upload, whose bytes follow the parameters."""

    file: _File


class _AboutTask(Parameters):
    """A task to follow or cancel.

    `version` is that of the task as the page has it. With a `message_id`, the page asks whether that has arrived.
    """

    task_id: str
    version: str = ""
    message_id: str = ""


class _List(Parameters):
    """Which page of which tasks to list."""

    context_id: str = ""
    state: TaskState = TaskState.UNSPECIFIED
    page_token: str = ""


def console_app(target: Target, prefix: str, addresses: Addresses) -> PageApp:
    """The console's ASGI app."""
    routes = {
        "card": route_for(target, overview.Check, overview.check),
        "send": route_for(target, _Send, _send),
        "upload": route_for(target, _Upload, _upload),
        "follow": route_for(target, _AboutTask, _follow),
        "cancel": route_for(target, _AboutTask, _cancel),
        "list": route_for(target, _List, _list),
    }
    return PageApp(prefix, "console", routes, addresses)


async def _send(session: Session, params: _Send) -> None:
    """Send a message and follow its task. The page may repeat this after a failure, with the same message id."""
    card = await session.card()
    files = await _file_parts(session, card, params.files)
    follower = Follower(session, is_envoi=session.target.is_envoi(card))
    task = None
    if params.task_id:
        with routine():
            task = await session.get_task(params.task_id)
        if _has_message(task, params.message_id):
            return await follower.follow(task)
        if prompt_of(task) != params.prompt:
            raise ValueError(
                f"Not sent, since the task has moved on meanwhile. It is {state_label(task.status.state)}."
            )
    message = _message_of(params, card, task)
    message.parts += files
    await follower.follow_send(session.client.stream(message, idempotency_key=RETRY_PREFIX + params.message_id))


def _message_of(params: _Send, card: AgentCard, task: Task | None) -> Message:
    message = Message(message_id=params.message_id, role=Role.USER, task_id=params.task_id)
    message.context_id = task.context_id if task else params.context_id
    if params.text.strip():
        message.parts.append(Part(text=params.text))
    if params.skill:
        if (schema := input_schemas(card).get(params.skill)) is None:
            raise ValueError(f"The agent no longer has the skill {quoted(params.skill)}")
        message.parts.append(forms.arguments_from(schema, params.form or {}))
        set_skill(message, params.skill)
    elif task is not None and params.form is not None:
        message.parts.append(forms.answer_from(schema_in(task.status.message) or {}, params.form))
    return message


async def _file_parts(session: Session, card: AgentCard, files: list[_File]) -> list[Part]:
    """A part for each attached file. The bytes of those that were not uploaded are read from the call's body."""
    limit = overview.inline_limit(card, session.target)
    content = bytearray()
    async for chunk in session.body:
        content += chunk
        if len(content) > limit:
            raise ValueError(too_large_message("What is attached", None, limit))
    parts = []
    start = 0
    for file in files:
        described: dict[str, Any] = {"filename": file.name, "media_type": file.media_type or UNKNOWN_TYPE}
        if file.url is None:
            parts.append(Part(raw=bytes(memoryview(content)[start : start + file.size]), **described))
            start += file.size
        else:
            parts.append(Part(url=file.url, **described))
    return parts


async def _upload(session: Session, params: _Upload) -> None:
    """Upload a file. It passes through as it arrives, so the browser's own progress is that of the whole way."""
    if UploadLimits.on(await session.card()) is None:
        raise ValueError("This agent takes no uploads")
    part = await session.client.upload(session.body, name=params.file.name, media_type=params.file.media_type)
    await session.emit({"url": part.url})


async def _follow(session: Session, params: _AboutTask) -> None:
    follower = Follower(session, is_envoi=session.target.is_envoi(await session.card()))
    task = await session.get_task(params.task_id)
    if params.message_id and _has_message(task, params.message_id):
        await session.emit({"hasMessage": True})
    await follower.follow(task, params.version)


def _has_message(task: Task, message_id: str) -> bool:
    return any(each.message_id == message_id for each in task.history)


async def _cancel(session: Session, params: _AboutTask) -> None:
    """Cancel a task. One that has ended meanwhile is no error, since the page then shows how it has ended."""
    await session.card()
    try:
        await session.client.cancel_task(params.task_id, timeout=ANSWER_SECONDS)
    except TaskNotCancelableError:
        with routine():
            task = await session.get_task(params.task_id)
        if not task.status.state.is_terminal:
            raise


async def _list(session: Session, params: _List) -> None:
    await session.card()
    request = ListTasksRequest(
        context_id=params.context_id, status=params.state, page_size=_PAGE_SIZE, page_token=params.page_token
    )
    pages = session.client._pages(operations.LIST, request, {"timeout": ANSWER_SECONDS})
    async with contextlib.aclosing(pages):
        page = await anext(pages)
    rows = [
        {
            "id": task.id,
            "state": state_label(task.status.state),
            "updated": task.status.timestamp,
            "preview": task.history[0].text[:_PREVIEW_CHARACTERS] if task.history else "",
        }
        for task in page.tasks
    ]
    await session.emit({"rows": rows, "next": page.next_page_token, "total": page.total_size})
