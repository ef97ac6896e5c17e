"""An agent whose work is a Temporal workflow."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, TypeVar, Unpack

import msgspec

from .. import _extras
from .._agents.agent import Agent, AgentOptions
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._logs import logger
from .._protocol.content import Part
from .._protocol.tasks import TaskStatus

_extras.require("temporal")

from temporalio import workflow as _inside
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ._temporal import limits

__all__ = ["Caller", "Request", "agent"]

T = TypeVar("T")

# Running workflows answer to these names and shapes for as long as they live, so they are a stored format.
_NEWS, _ANSWER = "envoi_news", "envoi_answer"
_QUICKEST_POLL = 0.05
_PAGE_BYTES = 1024 * 1024  # Temporal takes 2 MB in a payload, and ends a workflow whose message passes 4 MB
_PASSING = (
    RPCStatusCode.UNKNOWN,  # a connection that broke
    RPCStatusCode.INTERNAL,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
)
_SLOW_QUERY_SECONDS = 1.0


@dataclass
class Request:
    """A message to the agent: the workflow's argument, and each answer. `files` are parts, as ProtoJSON."""

    text: str = ""
    data: Any = None
    files: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    task_id: str = ""
    context_id: str = ""
    caller_id: str = ""


class Caller:
    """Inside a workflow, the way to speak to whoever called the agent. Make one, at the start of `run`."""

    def __init__(self) -> None:
        self._run_id = _inside.info().original_execution_run_id  # a reset changes `run_id`, but not this
        self._said: list[tuple[str, str]] = []  # each value as JSON
        self._answers: dict[int, Request] = {}
        _inside.set_query_handler(_NEWS, self._news)
        _inside.set_signal_handler(_ANSWER, self._answered)

    def progress(self, text: str) -> None:
        self._say("progress", str(text))

    def output(self, value: Any) -> None:
        """A chunk of text, or JSON for a data artifact."""
        self._say("output", value)

    async def ask(self, question: str) -> Request:
        """The task waits for input until the caller has answered."""
        self._say("question", str(question))
        number = len(self._said)
        await _inside.wait_condition(lambda: number in self._answers)
        return self._answers[number]

    def _say(self, kind: str, value: Any) -> None:
        # Any other exception would have Temporal retry this step for ever.
        try:
            encoded = json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ApplicationError(f"Output must be text or JSON: {error}", non_retryable=True) from None
        if len(encoded) > _PAGE_BYTES:
            raise ApplicationError(f"One piece of {kind} may have {_PAGE_BYTES} bytes as JSON", non_retryable=True)
        self._said.append((kind, encoded))

    def _news(self, run_id: str, seen: int) -> dict[str, Any]:
        seen = seen if run_id == self._run_id else 0
        page, size = [], 0
        for kind, encoded in self._said[seen : seen + 500]:
            if (size := size + len(encoded)) > _PAGE_BYTES:
                break
            page.append((kind, json.loads(encoded)))
        return {"run": self._run_id, "seen": seen, "said": page}

    def _answered(self, run_id: str, number: int, answer: Request) -> None:
        if run_id == self._run_id:
            self._answers.setdefault(number, answer)  # a rerun sends it again


def agent(
    workflow: Any,
    *,
    client: Client | str,
    task_queue: str,
    poll_interval: float = 2.0,
    retries: int = 100,
    **card: Unpack[AgentOptions],
) -> Agent:
    """An Agent that runs one workflow for each task.

    Args:
        workflow: Its class, whose entry point is called `run`, or its name. It takes a Request, and returns text,
            JSON or None.
        client: A Temporal client, or the `host:port` of a server that needs no credentials.
        task_queue: Where its workers listen.
        poll_interval: The longest pause between two queries for its progress, in seconds.
        retries: As for an Agent. A rerun rejoins the workflow, so it repeats nothing.
        **card: As for `envoi.agent`: `name`, `description`, `skills` and so on.
    """
    name = workflow if isinstance(workflow, str) else workflow.__name__
    bridge = _Bridge(workflow if isinstance(workflow, str) else workflow.run, client, task_queue, poll_interval)
    summary = "" if isinstance(workflow, str) else (workflow.__doc__ or "").strip().partition("\n")[0]
    if "card" not in card:
        card.setdefault("name", name)
        card.setdefault("description", summary or name)
    made = _decorator(retries=retries, **card)(bridge.run)
    made._cancel_hooks.append(bridge.cancel)
    return made


class _Bridge:
    def __init__(self, workflow: Any, client: Client | str, task_queue: str, poll_interval: float) -> None:
        self._workflow = workflow
        self._client = client
        self._task_queue = task_queue
        self._poll_interval = poll_interval

    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        handle = await self._handle(ctx)
        if "asked" in ctx.state:
            if len(json.dumps(asdict(_request(ctx)))) > _PAGE_BYTES:
                yield TaskStatus.input_required(f"An answer may have {_PAGE_BYTES} bytes. Please send a smaller one.")
            with _unless_ended():
                await _patiently(
                    lambda: handle.signal(_ANSWER, args=[ctx.state["run"], ctx.state["asked"], _request(ctx)])
                )
        else:
            await self._start(ctx)
        result = asyncio.ensure_future(_patiently(lambda: _result(handle)))
        try:
            pause = _QUICKEST_POLL
            while True:
                ended = result.done()  # noted first, so that the query below has its last words
                said = await self._news(handle, ctx, insist=ended and not result.exception())
                for kind, value in said:
                    ctx.state["seen"] += 1
                    if kind == "question" and not ended:
                        ctx.state["asked"] = ctx.state["seen"]
                        yield TaskStatus.input_required(value)
                    elif kind != "question":
                        yield TaskStatus.working(value) if kind == "progress" else _output(value)
                if said:
                    await ctx.checkpoint()
                elif ended:
                    break
                pause = _QUICKEST_POLL if said else min(pause * 1.5, self._poll_interval)
                await asyncio.wait([result], timeout=pause)
            error = result.exception()
            if isinstance(error, WorkflowFailureError) and isinstance(error.cause, CancelledError):
                yield TaskStatus.canceled()
            if limits.was_too_large(error):
                yield TaskStatus.failed(limits.TOO_LARGE)
            yield _output(result.result())
        finally:
            _discard(result)

    async def cancel(self, ctx: Context) -> None:
        with _unless_ended():
            await _patiently((await self._handle(ctx)).cancel)

    async def _start(self, ctx: Context) -> None:
        async def start() -> None:
            client = await self._connected()
            await limits.check_size(client, _request(ctx))
            with contextlib.suppress(WorkflowAlreadyStartedError):  # by an earlier attempt
                await client.start_workflow(
                    self._workflow,
                    _request(ctx),
                    id=_workflow_id(ctx),
                    task_queue=self._task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )

        starting = asyncio.ensure_future(_patiently(start))
        try:
            await asyncio.shield(starting)
        finally:
            await starting  # after a cancel too, whose hook must find the workflow

    async def _news(self, handle: WorkflowHandle[Any, Any], ctx: Context, *, insist: bool) -> list[Any]:
        """By query, which adds nothing to the workflow's history, however long it runs."""
        state = ctx.state
        while True:
            try:
                news = await self._query(handle, state.get("run", ""), state.get("seen", 0))
            except WorkflowQueryFailedError as error:
                has_no_caller = "expected but not found" in error.message
                if insist and not has_no_caller:  # to complete the task now would drop the last output unnoticed
                    raise
                return []
            except RPCError as error:  # no worker is there to answer, most likely
                logger.debug("The workflow of task %s did not answer a query: %s", ctx.task_id, error)
                if not insist or error.status is RPCStatusCode.NOT_FOUND:
                    return []
                await asyncio.sleep(self._poll_interval)
            else:
                if news is None:
                    return []
                state["run"], state["seen"] = news["run"], news["seen"]
                said: list[Any] = news["said"]
                return said

    async def _query(self, handle: WorkflowHandle[Any, Any], run_id: str, seen: int) -> Any:
        """None if the workflow had to be terminated. One whose step keeps failing answers late, or with an error."""
        query = asyncio.ensure_future(
            handle.query(
                _NEWS,
                args=[run_id, seen],
                rpc_timeout=timedelta(seconds=10),
                reject_condition=QueryRejectCondition.NONE,  # the client's default may refuse a closed workflow
            )
        )
        try:
            await asyncio.wait([query], timeout=_SLOW_QUERY_SECONDS)
            is_troubled = not query.done() or isinstance(query.exception(), RPCError)
            if is_troubled and await limits.terminate_if_too_large(await self._connected(), handle):
                return None
            return await query
        finally:
            _discard(query)

    async def _handle(self, ctx: Context) -> WorkflowHandle[Any, Any]:
        return (await self._connected()).get_workflow_handle(_workflow_id(ctx))

    async def _connected(self) -> Client:
        while isinstance(self._client, str):
            try:
                self._client = await Client.connect(self._client)
            except RuntimeError as error:  # how it reports a server that is down
                logger.warning("Temporal cannot be reached, and will be tried again: %s", error)
                await asyncio.sleep(self._poll_interval)
        return self._client


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    """A task must not fail because Temporal was away for a while."""
    while True:
        try:
            return await call()
        except RPCError as error:
            limits.raise_if_too_large(error)
            if error.status not in _PASSING:
                raise
        await asyncio.sleep(1)


async def _result(handle: WorkflowHandle[Any, Any]) -> Any:
    """A reset terminates one run and goes on in another, which Temporal's SDK does not follow."""
    while True:
        try:
            return await handle.result()
        except WorkflowFailureError as error:
            if not isinstance(error.cause, TerminatedError):
                raise
            if (await handle.describe()).status is WorkflowExecutionStatus.TERMINATED:
                raise


def _discard(future: asyncio.Future[Any]) -> None:
    if not future.cancel() and not future.cancelled():
        future.exception()  # or asyncio would log it as forgotten


@contextlib.contextmanager
def _unless_ended() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise


def _workflow_id(ctx: Context) -> str:
    return f"envoi-{ctx.task_id}"


def _request(ctx: Context) -> Request:
    return Request(
        ctx.text, ctx.data, msgspec.to_builtins(ctx.files), ctx.metadata, ctx.task_id, ctx.context_id, ctx.caller.id
    )


def _output(value: Any) -> Any:
    return value if isinstance(value, str | None) else Part(data=value)
