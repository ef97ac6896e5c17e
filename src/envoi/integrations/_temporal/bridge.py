"""The server's side of the adapter, which starts a task's workflow and relays what that says."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import asdict
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.exceptions import CancelledError, TerminatedError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..._agents.context import Context
from ..._logs import logger
from ..._protocol.content import Part
from ..._protocol.tasks import TaskStatus
from . import limits
from .caller import ANSWER_SIGNAL, MAX_PAYLOAD_BYTES, OUTPUT_QUERY, Request

T = TypeVar("T")
_Handle = WorkflowHandle[Any, Any]

_MIN_POLL_SECONDS = 0.05
_POLL_BACKOFF = 1.5
_RETRY_SECONDS = 1
_SLOW_QUERY_SECONDS = 1.0
_QUERY_TIMEOUT = timedelta(seconds=10)
_TRANSIENT_STATUSES = (
    RPCStatusCode.UNKNOWN,  # A broken connection has this status.
    RPCStatusCode.INTERNAL,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
)


class Bridge:
    """Runs the turns of an agent whose work is a workflow.

    What it keeps in `ctx.state` is a stored format:
        run: The id of the workflow's run whose items are being counted.
        seen: How many of those items have been relayed.
        asked: The number of the question that the task's next turn answers.
    """

    def __init__(self, workflow: Any, client: Client | str, task_queue: str, poll_interval: float) -> None:
        self._workflow = workflow
        self._client = client
        self._task_queue = task_queue
        self._poll_interval = poll_interval

    # This is the agent's handler. It has no docstring, since that would become the description on a card without one.
    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        handle = await self._handle(ctx)
        if "asked" not in ctx.state:
            await self._start_workflow(ctx)
        elif len(json.dumps(asdict(_request(ctx)))) > MAX_PAYLOAD_BYTES:
            yield TaskStatus.input_required(f"An answer may have {MAX_PAYLOAD_BYTES} bytes. Please send a smaller one.")
        else:
            await _send_answer(handle, ctx)

        result = asyncio.ensure_future(_with_retries(lambda: _result_across_resets(handle)))
        try:
            pause = _MIN_POLL_SECONDS
            while True:
                has_ended = result.done()  # This is noted before the query, so that the query misses no last item.
                has_succeeded = has_ended and not result.exception()
                items = await self._fetch_items(handle, ctx, required=has_succeeded)
                for kind, value in items:
                    ctx.state["seen"] += 1
                    if kind == "progress":
                        yield TaskStatus.working(value)
                    elif kind != "question":
                        yield _as_output(value)
                    elif not has_ended:
                        ctx.state["asked"] = ctx.state["seen"]
                        yield TaskStatus.input_required(value)  # The turn ends here.
                if items:
                    await ctx.checkpoint()
                    pause = _MIN_POLL_SECONDS
                elif has_ended:
                    break
                else:
                    pause = min(pause * _POLL_BACKOFF, self._poll_interval)
                await asyncio.wait([result], timeout=pause)
            yield _last_update(result)
        finally:
            _discard(result)

    async def cancel(self, ctx: Context) -> None:
        """Cancel the workflow of a task that was canceled."""
        handle = await self._handle(ctx)
        with _ignoring_ended_workflow():
            await _with_retries(handle.cancel)

    async def _start_workflow(self, ctx: Context) -> None:
        async def start() -> None:
            client = await self._connect()
            request = _request(ctx)
            await limits.check_size(client, request)
            with contextlib.suppress(WorkflowAlreadyStartedError):  # An earlier attempt has started it.
                await client.start_workflow(
                    self._workflow,
                    request,
                    id=_workflow_id(ctx),
                    task_queue=self._task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )

        starting = asyncio.ensure_future(_with_retries(start))
        try:
            await asyncio.shield(starting)
        finally:
            await starting  # Even a canceled task waits for it, since `cancel` must then find the workflow.

    async def _fetch_items(self, handle: _Handle, ctx: Context, *, required: bool) -> list[Any]:
        """The workflow's next items, each as a kind and a value.

        They are read by query, which adds nothing to the workflow's history, however long it runs. A query that fails
        counts as having found none, unless they are `required`: completing the task would drop them unnoticed.
        """
        state = ctx.state
        while True:
            try:
                page = await self._query(handle, state.get("run", ""), state.get("seen", 0))
            except WorkflowQueryFailedError as error:
                has_no_caller = "expected but not found" in error.message
                if required and not has_no_caller:
                    raise
                return []
            except RPCError as error:  # Most likely, no worker is there to answer.
                logger.debug("The workflow of task %s did not answer a query: %s", ctx.task_id, error)
                if not required or error.status is RPCStatusCode.NOT_FOUND:
                    return []
                await asyncio.sleep(self._poll_interval)
            else:
                if page is None:
                    return []
                state["run"] = page["run"]
                state["seen"] = page["seen"]
                return list(page["said"])

    async def _query(self, handle: _Handle, run_id: str, seen: int) -> Any:
        """One page of the workflow's items, or None if the workflow had to be terminated.

        A workflow whose step keeps failing answers late, or with an error. That is when to look for a payload that is
        too large.
        """
        query = asyncio.ensure_future(
            handle.query(
                OUTPUT_QUERY,
                args=[run_id, seen],
                rpc_timeout=_QUERY_TIMEOUT,
                reject_condition=QueryRejectCondition.NONE,  # The client's default may refuse a closed workflow.
            )
        )
        try:
            await asyncio.wait([query], timeout=_SLOW_QUERY_SECONDS)
            may_be_stuck = not query.done() or isinstance(query.exception(), RPCError)
            if may_be_stuck and await limits.terminate_if_too_large(await self._connect(), handle):
                return None
            return await query
        finally:
            _discard(query)

    async def _handle(self, ctx: Context) -> _Handle:
        client = await self._connect()
        return client.get_workflow_handle(_workflow_id(ctx))

    async def _connect(self) -> Client:
        """The Temporal client. If only an address was given, the first call connects, however long that takes."""
        while isinstance(self._client, str):
            try:
                self._client = await Client.connect(self._client)
            except RuntimeError as error:  # That is how Temporal's SDK reports a server that is down.
                logger.warning("Temporal cannot be reached, and will be tried again: %s", error)
                await asyncio.sleep(self._poll_interval)
        return self._client


async def _send_answer(handle: _Handle, ctx: Context) -> None:
    arguments = [ctx.state["run"], ctx.state["asked"], _request(ctx)]
    with _ignoring_ended_workflow():
        await _with_retries(lambda: handle.signal(ANSWER_SIGNAL, args=arguments))


async def _with_retries(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call until it gets through, since a task must not fail because Temporal was away for a while."""
    while True:
        try:
            return await call()
        except RPCError as error:
            limits.raise_if_too_large(error)
            if error.status not in _TRANSIENT_STATUSES:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _result_across_resets(handle: _Handle) -> Any:
    """The workflow's result. A reset terminates one run and goes on in another, which the SDK does not follow."""
    while True:
        try:
            return await handle.result()
        except WorkflowFailureError as error:
            if not isinstance(error.cause, TerminatedError):
                raise
            latest_run = await handle.describe()
            if latest_run.status is WorkflowExecutionStatus.TERMINATED:
                raise


def _last_update(result: asyncio.Future[Any]) -> Any:
    """What the handler yields for the way that the workflow has ended. Any other failure is raised."""
    error = result.exception()
    if isinstance(error, WorkflowFailureError) and isinstance(error.cause, CancelledError):
        return TaskStatus.canceled()
    if limits.was_too_large(error):
        return TaskStatus.failed(limits.TOO_LARGE)
    return _as_output(result.result())


def _discard(future: asyncio.Future[Any]) -> None:
    """Cancel a future, or else take its exception, which asyncio would log as never retrieved."""
    if not future.done():
        future.cancel()
    elif not future.cancelled():
        future.exception()


@contextlib.contextmanager
def _ignoring_ended_workflow() -> Iterator[None]:
    """Suppress the error that a signal or a cancel gets if the workflow has ended."""
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise


def _workflow_id(ctx: Context) -> str:
    return f"envoi-{ctx.task_id}"


def _request(ctx: Context) -> Request:
    return Request(
        text=ctx.text,
        data=ctx.data,
        files=msgspec.to_builtins(ctx.files),
        metadata=ctx.metadata,
        task_id=ctx.task_id,
        context_id=ctx.context_id,
        caller_id=ctx.caller.id,
    )


def _as_output(value: Any) -> str | Part | None:
    return value if isinstance(value, str | None) else Part(data=value)
