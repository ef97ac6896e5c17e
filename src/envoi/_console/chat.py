"""The console's routes for messages and tasks. They call one agent, which is chosen at the start."""

import contextlib
from typing import Any

import msgspec

from .._engine.idempotency import RETRY_PREFIX
from .._protocol.cards import AgentCard
from .._protocol.content import Message, Part, Role
from .._protocol.errors import TaskNotCancelableError, quoted
from .._protocol.files import UNKNOWN_TYPE, UploadLimits, too_large
from .._protocol.questions import schema_in
from .._protocol.requests import ListTasksRequest
from .._protocol.skills import input_schemas, set_skill
from .._protocol.tasks import Task, TaskState, in_words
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
    """One that was uploaded has a `url`. The bytes of the others follow the parameters, in their order."""

    name: str
    size: int
    media_type: str = ""
    url: str | None = None


class _Send(Parameters):
    """A message to a task names the `prompt` that the page was showing. `form` has the text of each field."""

    message_id: str
    text: str = ""
    files: list[_File] = []
    skill: str = ""
    form: dict[str, str] | None = None
    context_id: str = ""
    task_id: str = ""
    prompt: str = ""


class _Upload(Parameters):
    file: _File


class _AboutTask(Parameters):
    """`version` is that of the task as the page has it, and `message_id` that of a message whose fate it asks for."""

    task_id: str
    version: str = ""
    message_id: str = ""


class _List(Parameters):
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


async def _send(session: Session, given: _Send) -> None:
    """The page may repeat this after a failure, with the same message id."""
    card = await session.card()
    files = await _file_parts(session, card, given.files)
    follower = Follower(session, is_envoi=session.target.is_envoi(card))
    task = None
    if given.task_id:
        with routine():
            task = await session.get_task(given.task_id)
        if _has_message(task, given.message_id):
            return await follower.follow(task)
        if prompt_of(task) != given.prompt:
            raise ValueError(f"Not sent, since the task has moved on meanwhile. It is {in_words(task.status.state)}.")
    message = _message_of(given, card, task)
    message.parts += files
    await follower.follow_send(session.client.stream(message, idempotency_key=RETRY_PREFIX + given.message_id))


def _message_of(given: _Send, card: AgentCard, task: Task | None) -> Message:
    message = Message(message_id=given.message_id, role=Role.USER, task_id=given.task_id)
    message.context_id = task.context_id if task else given.context_id
    if given.text.strip():
        message.parts.append(Part(text=given.text))
    if given.skill:
        if (schema := input_schemas(card).get(given.skill)) is None:
            raise ValueError(f"The agent no longer has the skill {quoted(given.skill)}")
        message.parts.append(forms.arguments_from(schema, given.form or {}))
        set_skill(message, given.skill)
    elif task is not None and given.form is not None:
        message.parts.append(forms.answer_from(schema_in(task.status.message) or {}, given.form))
    return message


async def _file_parts(session: Session, card: AgentCard, files: list[_File]) -> list[Part]:
    content, limit = bytearray(), overview.inline_limit(card, session.target)
    async for chunk in session.body:
        content += chunk
        if len(content) > limit:
            raise ValueError(too_large("What is attached", None, limit))
    parts, start = [], 0
    for file in files:
        described: dict[str, Any] = {"filename": file.name, "media_type": file.media_type or UNKNOWN_TYPE}
        if file.url is None:
            parts.append(Part(raw=bytes(memoryview(content)[start : start + file.size]), **described))
            start += file.size
        else:
            parts.append(Part(url=file.url, **described))
    return parts


async def _upload(session: Session, given: _Upload) -> None:
    """The file passes through as it arrives, so the browser's own progress is that of the whole way."""
    if UploadLimits.on(await session.card()) is None:
        raise ValueError("This agent takes no uploads")
    part = await session.client.upload(session.body, name=given.file.name, media_type=given.file.media_type)
    await session.tell({"url": part.url})


async def _follow(session: Session, given: _AboutTask) -> None:
    follower = Follower(session, is_envoi=session.target.is_envoi(await session.card()))
    task = await session.get_task(given.task_id)
    if given.message_id and _has_message(task, given.message_id):
        await session.tell({"hasMessage": True})
    await follower.follow(task, given.version)


def _has_message(task: Task, message_id: str) -> bool:
    return any(each.message_id == message_id for each in task.history)


async def _cancel(session: Session, given: _AboutTask) -> None:
    """A task that has ended meanwhile is no error, since the page then shows how it has ended."""
    await session.card()
    try:
        await session.client.cancel_task(given.task_id, timeout=ANSWER_SECONDS)
    except TaskNotCancelableError:
        with routine():
            if not (await session.get_task(given.task_id)).status.state.is_terminal:
                raise


async def _list(session: Session, given: _List) -> None:
    await session.card()
    request = ListTasksRequest(
        context_id=given.context_id, status=given.state, page_size=_PAGE_SIZE, page_token=given.page_token
    )
    async with contextlib.aclosing(
        session.client._pages(operations.LIST, request, {"timeout": ANSWER_SECONDS})
    ) as pages:
        page = await anext(pages)
    rows = [
        {
            "id": task.id,
            "state": in_words(task.status.state),
            "updated": task.status.timestamp,
            "preview": task.history[0].text[:_PREVIEW_CHARACTERS] if task.history else "",
        }
        for task in page.tasks
    ]
    await session.tell({"rows": rows, "next": page.next_page_token, "total": page.total_size})
