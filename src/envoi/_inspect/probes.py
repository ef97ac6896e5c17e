"""Finding the defects in how an agent behaves on one interface.

A probe is a request whose answer the specification prescribes. The probes use an ordinary Client, so each is written
once for all bindings and versions. Where one needs a request that the Client would never make, an interceptor changes
the call on its way out. Where the Client would repair the answer, the probe reads the bytes from the tap.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

import httpx2

from .._client.client import Client
from .._client.interceptors import Call
from .._client.reply import Reply
from .._protocol import errors, protojson
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.content import Message
from .._protocol.errors import A2AError, HTTPError, TransportError
from .._protocol.ids_and_times import new_id
from .._protocol.skills import typed_skills
from .._protocol.tasks import ENDS_TURN, Event, Task, TaskArtifactUpdateEvent, TaskState, state_label
from .._wire.operations import GRPC, JSONRPC, SEND
from .._wire.versions import V01, V10, normalize_version
from .card import Defect
from .tap import Tap

_Defects = AsyncIterator[Defect]

_POST_TIMEOUT_SECONDS = 10
_MAX_MESSAGE_CHARACTERS = 100
_UNKNOWN_METHOD = b'{"jsonrpc":"2.0","id":"1","method":"NoSuchMethod","params":{}}'
_MAKE_THEM_AGREE = "Make the card and the server agree"


class Probes:
    """The probes of one interface.

    Args:
        card: The agent's card.
        interface: The interface to probe.
        connect: Makes a Client for that interface. Its keyword arguments take the place of the user's options.
        tap: On the HTTP client that those Clients use.
    """

    def __init__(self, card: AgentCard, interface: AgentInterface, connect: Callable[..., Client], tap: Tap) -> None:
        self._card = card
        self._binding = interface.protocol_binding
        self._version = normalize_version(interface.protocol_version)
        self._connect = connect
        self._tap = tap
        self._change: Callable[[Call], None] | None = None
        self._operations_called: list[str] = []
        self._client = connect(interceptors=[self._intercept])
        self._unfinished_tasks: set[str] = set()

    async def run(self, text: str | None) -> _Defects:
        """Run the probes. With a `text`, that includes those which send it; tasks they leave open are canceled."""
        async with self._client:
            try:
                error = await _error_of(self._client.get_task(new_id()))
                if error is not None and _is_access_denied(error):
                    raise error
                if isinstance(error, TransportError | errors.MethodNotFoundError | errors.VersionNotSupportedError):
                    problem = f"It does not answer as the card says: {error}"
                    yield Defect("8.3.1", problem, "Correct the card or the server")
                    return
                for probe in self._probes(error, text):
                    async for defect in probe:
                        yield defect
            finally:
                for task_id in self._unfinished_tasks:
                    await _error_of(self._client.cancel_task(task_id))

    def _probes(self, get_error: A2AError | None, text: str | None) -> Iterator[_Defects]:
        """The probes that apply, in order. `get_error` is the answer to the last request, for an unknown task."""
        jsonrpc_request = self._tap.exchanges[-1].request if self._binding == JSONRPC else None
        yield self._probe_unknown_task(get_error)
        if self._version == V10:
            yield self._probe_unknown_version()
            yield self._probe_list_tasks()
        if jsonrpc_request is not None:
            yield self._probe_bad_requests(jsonrpc_request)
        yield self._probe_authentication()
        if self._version != V01:
            yield self._probe_push_notifications()
            yield self._probe_extended_card()
        if text is not None:
            yield self._probe_empty_message(text)
            yield self._probe_send(text)
            if self._card.capabilities.streaming:
                yield self._probe_stream(text)

    async def _probe_unknown_task(self, get_error: A2AError | None) -> _Defects:
        if self._binding == JSONRPC:
            match self._last_response():  # It has the code as it was sent, which the client may have repaired.
                case {"error": {"code": int(code)} as sent}:
                    get_error = errors.error_for(code, str(sent.get("message")))
        if not isinstance(get_error, errors.TaskNotFoundError):
            yield _wrong_answer("3.1.3", "Getting an unknown task", get_error, errors.TaskNotFoundError)
        cancel_error = await _error_of(self._client.cancel_task(new_id()))
        if not isinstance(cancel_error, errors.TaskNotFoundError):
            yield _wrong_answer("3.1.5", "Canceling an unknown task", cancel_error, errors.TaskNotFoundError)

    async def _probe_unknown_version(self) -> _Defects:
        with self._changing_calls(_use_unknown_version):
            error = await _error_of(self._client.get_task(new_id()))
        if not isinstance(error, errors.VersionNotSupportedError):
            yield _wrong_answer("3.6.2", "A2A-Version 99.0", error, errors.VersionNotSupportedError)

    async def _probe_list_tasks(self) -> _Defects:
        tasks = self._client.list_tasks(page_size=1)
        if error := await _error_of(anext(tasks, None)):
            yield Defect("3.1.4", f"ListTasks fails: {error}", "Implement it")

    async def _probe_bad_requests(self, valid_request: httpx2.Request) -> _Defects:
        error = await self._post(b"{", like=valid_request)
        if not isinstance(error, errors.JSONParseError):
            yield _wrong_answer("9.5", "Bad JSON", error, errors.JSONParseError)
        error = await self._post(_UNKNOWN_METHOD, like=valid_request)
        if not isinstance(error, errors.MethodNotFoundError):
            yield _wrong_answer("9.5", "An unknown method", error, errors.MethodNotFoundError)

    async def _probe_authentication(self) -> _Defects:
        requirements = self._card.security_requirements
        if not requirements or not all(requirement.schemes for requirement in requirements):
            return  # The card allows anonymous callers.
        async with self._connect(api_key=None, token=None, headers=None) as anonymous:
            error = await _error_of(anonymous.get_task(new_id()))
        if not _is_access_denied(error):
            yield Defect("7.4", "The card requires credentials, but a request without any gets through", "Enforce them")

    async def _probe_push_notifications(self) -> _Defects:
        error = await _error_of(self._client.get_webhook(new_id(), "any"))
        is_declared = self._card.capabilities.push_notifications
        is_refused = isinstance(error, errors.PushNotificationNotSupportedError)
        if is_declared and is_refused:
            yield Defect("3.3.4", "Push notifications are declared but refused", _MAKE_THEM_AGREE)
        elif not is_declared and not is_refused:
            yield Defect("3.3.4", "Push notifications are not declared, yet not refused with -32003", _MAKE_THEM_AGREE)

    async def _probe_extended_card(self) -> _Defects:
        if not self._card.capabilities.extended_agent_card:
            return
        error = await _error_of(self._client.extended_card())
        if error is not None and not isinstance(error, HTTPError):
            yield Defect("3.1.11", f"The extended card is declared, but: {error}", "Serve one, or do not declare it")

    async def _probe_empty_message(self, text: str) -> _Defects:
        with self._changing_calls(_remove_parts):
            error = await _error_of(self._client.send(text, wait=False))
        if not isinstance(error, errors.InvalidParamsError):
            yield _wrong_answer("3.3.2", "A message with no parts", error, errors.InvalidParamsError)

    async def _probe_send(self, text: str) -> _Defects:
        try:
            # Any state will do, so that what is seen is the server's answer and not the result of polling.
            with self._changing_calls(_make_blocking):
                reply = await self._client.send(text, until=list(TaskState))
        except A2AError as error:
            if self._needs_arguments(error):
                problem = "Its skills take no plain text, so no task was probed"
                yield Defect("3.1.1", problem, "None is needed", is_error=False)
            else:
                yield Defect("3.1.1", f"A send fails: {error}", "See the agent's log, or check it with another --text")
            return
        self._track(reply)
        if self._version == V10 and _lacks_wrapper(self._last_response()):
            yield Defect("3.1.1", "The result of a send has no wrapper", 'Answer {"task": ...} or {"message": ...}')
        if reply.task is not None:
            async for defect in self._probe_task(reply.task):
                yield defect

    async def _probe_task(self, task: Task) -> _Defects:
        """Check the task that a blocking send has returned, and how the server has kept it."""
        state = task.status.state
        if state not in ENDS_TURN and self._version == V10:
            problem = f"A blocking send returns a task that is {state_label(state)}"
            yield Defect("3.2.2", problem, "Wait until it ends or asks")
        if not task.context_id:
            yield Defect("3.4.1", "A task has no contextId", "Give each one")
        if not all(artifact.parts and artifact.artifact_id for artifact in task.artifacts):
            yield Defect("4.1.7", "An artifact has no id or no parts", "Give it both")
        if error := await _error_of(self._client.get_task(task.id)):
            yield Defect("3.1.3", f"A task that was just returned cannot be got: {error}", "Store tasks")
        elif state.is_terminal:
            error = await _error_of(self._client.cancel_task(task.id))
            if not isinstance(error, errors.TaskNotCancelableError):
                yield _wrong_answer("3.1.5", "Canceling a finished task", error, errors.TaskNotCancelableError)

    async def _probe_stream(self, text: str) -> _Defects:
        self._operations_called.clear()
        events = []
        try:
            async for update in self._client.stream(text):
                events.append(update.event)
                self._track(update.reply)
        except A2AError as error:
            if not self._needs_arguments(error):
                fix = "Send every event up to the status that ends the turn"
                yield Defect("3.1.2", f"A stream fails: {error}", fix)
        if SEND.name in self._operations_called:  # The client has fallen back to a plain send.
            yield Defect("3.3.4", "Streaming is declared but refused", _MAKE_THEM_AGREE)
        for defect in _check_events(events):
            yield defect

    def _intercept(self, call: Call) -> None:
        self._operations_called.append(call.operation)
        if self._change is not None and call.request is not None:
            self._change(call)

    @contextlib.contextmanager
    def _changing_calls(self, change: Callable[[Call], None]) -> Iterator[None]:
        """Apply `change` to each call that the client makes in the block."""
        self._change = change
        try:
            yield
        finally:
            self._change = None

    def _track(self, reply: Reply) -> None:
        """Note whether the reply's task has to be canceled at the end."""
        if reply.task is None:
            return
        if reply.state.is_terminal:
            self._unfinished_tasks.discard(reply.task.id)
        else:
            self._unfinished_tasks.add(reply.task.id)

    async def _post(self, body: bytes, *, like: httpx2.Request) -> A2AError:
        """Post a body with the URL and headers of another request, and return the error that it gets."""
        headers = {name: value for name, value in like.headers.items() if name != "content-length"}
        try:
            await self._tap.http.post(like.url, content=body, headers=headers, timeout=_POST_TIMEOUT_SECONDS)
        except httpx2.HTTPError as error:
            return TransportError(str(error))
        match self._last_response():
            case {"error": {"code": int(code)}}:
                return errors.error_for(code, "")
        return HTTPError(f"HTTP {self._tap.exchanges[-1].status} with no JSON-RPC error")

    def _needs_arguments(self, error: A2AError) -> bool:
        """Whether the agent may rightly have refused plain text, because its skills take arguments."""
        return isinstance(error, errors.InvalidParamsError) and bool(typed_skills(self._card))

    def _last_response(self) -> dict[str, Any]:
        """The JSON object of the last response, as it was sent. It is empty if there is none, as over gRPC."""
        if self._binding == GRPC or not self._tap.exchanges:
            return {}
        try:
            response = protojson.parse(protojson.screen_json(bytes(self._tap.exchanges[-1].body)))
        except A2AError:
            return {}
        return response if isinstance(response, dict) else {}


def _use_unknown_version(call: Call) -> None:
    call.headers["a2a-version"] = "99.0"


def _remove_parts(call: Call) -> None:
    call.request.message.parts.clear()


def _make_blocking(call: Call) -> None:
    call.request.configuration.return_immediately = False


def _lacks_wrapper(response: dict[str, Any]) -> bool:
    """Whether the response to a send is a bare task or message, as in 0.3."""
    if not response:
        return False
    result = response.get("result", response)  # Only JSON-RPC has an envelope.
    return "task" not in result and "message" not in result


def _check_events(events: list[Event]) -> Iterator[Defect]:
    """The defects in the order of a stream's events."""
    if events and not isinstance(events[0], Task | Message):
        yield Defect("3.1.2", "A stream does not open with a task or a message", "Send the task first")
    if any(isinstance(event, Message) for event in events[1:]):
        yield Defect("3.1.2", "A stream has a message beside other events", "Send one message, or a task and updates")
    artifact_ids = set()
    for event in events:
        if isinstance(event, TaskArtifactUpdateEvent):
            if event.append and event.artifact.artifact_id not in artifact_ids:
                yield Defect("4.2.2", "An artifact's first chunk has append set", "Leave it off there", is_error=False)
            artifact_ids.add(event.artifact.artifact_id)


def _wrong_answer(section: str, request: str, error: A2AError | None, expected: type[A2AError]) -> Defect:
    """The defect of a request that got another error than the expected one, or none."""
    outcome = "succeeds" if error is None else f"gets {error.code} ({error.message[:_MAX_MESSAGE_CHARACTERS]})"
    return Defect(section, f"{request} {outcome}", f"Answer with {expected.__name__} ({expected.code})")


def _is_access_denied(error: A2AError | None) -> bool:
    return isinstance(error, HTTPError) and error.status_code in (401, 403)


async def _error_of(call: Awaitable[object]) -> A2AError | None:
    """The error that a call raises, or None if it succeeds."""
    try:
        await call
    except A2AError as error:
        return error
    return None
