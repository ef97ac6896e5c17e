"""The defects in how an agent behaves on one interface."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx2

from .._client.client import Client
from .._client.gate import Call
from .._protocol import errors, protojson
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.content import Message
from .._protocol.errors import A2AError, HTTPError, TransportError
from .._protocol.skills import typed_skills
from .._protocol.stamps import new_id
from .._protocol.tasks import ENDS_TURN, Task, TaskArtifactUpdateEvent, TaskState, in_words
from .._wire.operations import GRPC, JSONRPC, SEND
from .._wire.versions import V01, V10, family
from .card import Defect
from .tap import Tap

_Defects = AsyncIterator[Defect]


class Probes:
    """`connect` makes a client for the interface, with the user's credentials unless it is told otherwise."""

    def __init__(self, card: AgentCard, interface: AgentInterface, connect: Callable[..., Client], tap: Tap) -> None:
        self._card = card
        self._binding, self._version = interface.protocol_binding, family(interface.protocol_version)
        self._connect = connect
        self._tap = tap
        self._change: Callable[[Call], None] | None = None
        self._operations: list[str] = []
        self._client = connect(interceptors=[self._intercept])
        self._open_tasks: set[str] = set()

    async def run(self, text: str | None) -> _Defects:
        """With a `text`, also the probes that send it and so create tasks."""
        async with self._client:
            try:
                error = await _error_of(self._client.get_task(new_id()))
                if isinstance(error, HTTPError) and error.status_code in (401, 403):
                    raise error
                if isinstance(error, TransportError | errors.MethodNotFoundError | errors.VersionNotSupportedError):
                    yield Defect(
                        "8.3.1", f"It does not answer as the card says: {error}", "Correct the card or the server"
                    )
                    return
                for defects in self._errors(error), self._capabilities(), self._tasks(text), self._streams(text):
                    async for defect in defects:
                        yield defect
            finally:
                for task_id in self._open_tasks:
                    await _error_of(self._client.cancel_task(task_id))

    def _intercept(self, call: Call) -> None:
        self._operations.append(call.operation)
        if self._change is not None and call.request is not None:
            self._change(call)

    async def _changed(self, change: Callable[[Call], None], call: Awaitable[object]) -> A2AError | None:
        self._change = change
        try:
            return await _error_of(call)
        finally:
            self._change = None

    async def _errors(self, unknown_task: A2AError | None) -> _Defects:
        client, code = self._client, self._last_answer().get("error", {})
        if self._binding == JSONRPC and isinstance(code, dict) and isinstance(code.get("code"), int):
            unknown_task = errors.error_for(code["code"], str(code.get("message")))  # before the client mends it
        request = self._tap.exchanges[-1].request if self._binding == JSONRPC else None
        for defect in (
            *_expecting(unknown_task, errors.TaskNotFoundError, "3.1.3", "Getting an unknown task"),
            *_expecting(
                await _error_of(client.cancel_task(new_id())),
                errors.TaskNotFoundError,
                "3.1.5",
                "Canceling an unknown task",
            ),
        ):
            yield defect
        if self._version == V10:
            future = await self._changed(
                lambda call: call.headers.update({"a2a-version": "99.0"}), client.get_task(new_id())
            )
            for defect in _expecting(future, errors.VersionNotSupportedError, "3.6.2", "A2A-Version 99.0"):
                yield defect
            if error := await _error_of(anext(client.list_tasks(page_size=1), None)):
                yield Defect("3.1.4", f"ListTasks fails: {error}", "Implement it")
        for body, kind, what in (
            (
                (b"{", errors.JSONParseError, "Bad JSON"),
                (
                    b'{"jsonrpc":"2.0","id":"1","method":"NoSuchMethod","params":{}}',
                    errors.MethodNotFoundError,
                    "An unknown method",
                ),
            )
            if request
            else ()
        ):
            assert request is not None
            for defect in _expecting(await self._post(request, body), kind, "9.5", what):
                yield defect

    async def _capabilities(self) -> _Defects:
        client, offered = self._client, self._card.capabilities
        if self._card.security_requirements and all(each.schemes for each in self._card.security_requirements):
            async with self._connect(api_key=None, token=None, headers=None) as stranger:
                error = await _error_of(stranger.get_task(new_id()))
            if not (isinstance(error, HTTPError) and error.status_code in (401, 403)):
                yield Defect(
                    "7.4", "The card requires credentials, but a request without any gets through", "Enforce them"
                )
        if self._version == V01:
            return
        webhooks = await _error_of(client.get_webhook(new_id(), "any"))
        if bool(offered.push_notifications) == isinstance(webhooks, errors.PushNotificationNotSupportedError):
            problem = (
                "declared but refused" if offered.push_notifications else "not declared, yet not refused with -32003"
            )
            yield Defect("3.3.4", f"Push notifications are {problem}", "Make the card and the server agree")
        if (
            offered.extended_agent_card
            and (error := await _error_of(client.extended_card()))
            and not isinstance(error, HTTPError)
        ):
            yield Defect("3.1.11", f"The extended card is declared, but: {error}", "Serve one, or do not declare it")

    async def _tasks(self, text: str | None) -> _Defects:
        if text is None:
            return
        client = self._client
        empty = await self._changed(lambda call: call.request.message.parts.clear(), client.send(text, wait=False))
        for defect in _expecting(empty, errors.InvalidParamsError, "3.3.2", "A message with no parts"):
            yield defect
        try:
            # Any state will do, so that what is seen is the server's answer and not the result of polling.
            self._change = lambda call: setattr(call.request.configuration, "return_immediately", False)
            reply = await client.send(text, until=list(TaskState))
        except A2AError as error:
            if self._wants_arguments(error):
                yield Defect("3.1.1", "Its skills take no plain text, so no task was probed", "None is needed", False)
            else:
                yield Defect("3.1.1", f"A send fails: {error}", "See the agent's log, or check it with another --text")
            return
        finally:
            self._change = None
        answer = self._last_answer()
        if self._version == V10 and answer and not answer.get("result", answer).keys() & {"task", "message"}:
            yield Defect("3.1.1", "The result of a send has no wrapper", 'Answer {"task": ...} or {"message": ...}')
        if (task := reply.task) is None:
            return
        state = task.status.state
        if not state.is_terminal:
            self._open_tasks.add(task.id)
        if state not in ENDS_TURN and self._version == V10:
            yield Defect(
                "3.2.2", f"A blocking send returns a task that is {in_words(state)}", "Wait until it ends or asks"
            )
        if not task.context_id:
            yield Defect("3.4.1", "A task has no contextId", "Give each one")
        if not all(each.parts and each.artifact_id for each in task.artifacts):
            yield Defect("4.1.7", "An artifact has no id or no parts", "Give it both")
        if missing := await _error_of(client.get_task(task.id)):
            yield Defect("3.1.3", f"A task that was just returned cannot be got: {missing}", "Store tasks")
        elif state.is_terminal:
            for defect in _expecting(
                await _error_of(client.cancel_task(task.id)),
                errors.TaskNotCancelableError,
                "3.1.5",
                "Canceling a finished task",
            ):
                yield defect

    async def _streams(self, text: str | None) -> _Defects:
        if text is None or not self._card.capabilities.streaming:
            return
        self._operations.clear()
        events, opened, fix = [], set(), "Send every event up to the status that ends the turn"
        try:
            async for update in self._client.stream(text):
                events.append(update.event)
                if update.task is not None:
                    (self._open_tasks.discard if update.reply.state.is_terminal else self._open_tasks.add)(
                        update.task.id
                    )
        except A2AError as error:
            if not self._wants_arguments(error):
                yield Defect("3.1.2", f"A stream fails: {error}", fix)
        if SEND.name in self._operations:
            yield Defect("3.3.4", "Streaming is declared but refused", "Make the card and the server agree")
        if events and not isinstance(events[0], Task | Message):
            yield Defect("3.1.2", "A stream does not open with a task or a message", "Send the task first")
        if sum(isinstance(event, Message) for event in events) > isinstance(events[0] if events else None, Message):
            yield Defect(
                "3.1.2", "A stream has a message beside other events", "Send one message, or a task and updates"
            )
        for event in events:
            if isinstance(event, TaskArtifactUpdateEvent):
                if event.append and event.artifact.artifact_id not in opened:
                    yield Defect("4.2.2", "An artifact's first chunk has append set", "Leave it off there", False)
                opened.add(event.artifact.artifact_id)

    async def _post(self, like: httpx2.Request, body: bytes) -> A2AError | None:
        headers = {name: value for name, value in like.headers.items() if name != "content-length"}
        try:
            await self._tap.http.post(like.url, content=body, headers=headers, timeout=10)
        except httpx2.HTTPError as error:
            return TransportError(str(error))
        match self._last_answer():
            case {"error": {"code": int(code)}}:
                return errors.error_for(code, "")
        return HTTPError(f"HTTP {self._tap.exchanges[-1].status} with no JSON-RPC error")

    def _wants_arguments(self, error: A2AError) -> bool:
        return isinstance(error, errors.InvalidParamsError) and bool(typed_skills(self._card))

    def _last_answer(self) -> dict[str, Any]:
        if self._binding != GRPC and self._tap.exchanges:
            with contextlib.suppress(A2AError):
                answer = protojson.parse(protojson.screened(bytes(self._tap.exchanges[-1].body)))
                return answer if isinstance(answer, dict) else {}
        return {}


def _expecting(error: A2AError | None, kind: type[A2AError], section: str, what: str) -> list[Defect]:
    if isinstance(error, kind):
        return []
    got = "succeeds" if error is None else f"gets {error.code} ({error.message[:100]})"
    return [Defect(section, f"{what} {got}", f"Answer with {kind.__name__} ({kind.code})")]


async def _error_of(call: Awaitable[object]) -> A2AError | None:
    try:
        await call
    except A2AError as error:
        return error
    return None
