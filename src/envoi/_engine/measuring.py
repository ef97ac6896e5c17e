"""The spans and metrics of tasks, turns and durable calls. Without OpenTelemetry, each function here does nothing."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from .._protocol.ids_and_times import now_micros
from .._protocol.tasks import ENDS_TURN, TaskState, state_label
from .._stores.records import Head
from .._telemetry import Metric, Telemetry, as_agent_invocation
from .durable.dispatch import Call
from .durable.records import Failure
from .services import Services

if TYPE_CHECKING:
    from .attempt import Attempt

T = TypeVar("T")

_WITH_A_SPAN = "step", "stream", "call"
_WITHOUT_AN_ANSWER = TaskState.FAILED, TaskState.CANCELED


def count_ended(services: Services, head: Head) -> None:
    """Count a task that has ended. Only the process that lets it go does, so the counts of all replicas add up."""
    if services.telemetry is not None:
        attributes = _about(services, head) | {"a2a.task.state": state_label(head.state)}
        services.telemetry.record(Metric.TASKS_ENDED, 1, attributes)


def count_recovery(services: Services, cause: str) -> None:
    """Count a turn that has been taken up after a crash or a stop."""
    if services.telemetry is not None:
        services.telemetry.record(Metric.RECOVERIES, 1, {"a2a.agent": services.agent.card.name, "envoi.cause": cause})


def count_webhook_failure(services: Services, outcome: str) -> None:
    """Count a notification that was not delivered."""
    if services.telemetry is not None:
        attributes = {"a2a.agent": services.agent.card.name, "envoi.outcome": outcome}
        services.telemetry.record(Metric.WEBHOOK_FAILURES, 1, attributes)


async def measure_turn(attempt: "Attempt", telemetry: Telemetry, execute: Callable[[], Awaitable[None]]) -> None:
    """Run the handler in a span, and record how long it and its first output take."""
    services, task, head, work = attempt.services, attempt.task, attempt.log.head, attempt.work
    name, began = services.agent.card.name, time.perf_counter()

    def on_output() -> None:
        if not work.has_output:
            work.has_output = True
            seconds = max(0, now_micros() - (work.turn_began or head.created)) / 1e6
            telemetry.record(Metric.FIRST_OUTPUT, seconds, _about(services, head))

    attempt.own_output.on_new_artifact = on_output
    attributes = {"a2a.agent": name, "a2a.task.id": task.id, "a2a.context.id": task.context_id}
    attributes |= as_agent_invocation(name, task.context_id)
    with telemetry.span(f"turn {name}", "INTERNAL", attributes, attempt.request.headers) as span:
        await execute()
        state = TaskState.CANCELED if attempt.cancelled else task.status.state
        outcome = {"a2a.task.state": state_label(state)}
        span.set_attributes(outcome | {"envoi.turn": attempt.number, "envoi.attempt": attempt.attempt})
        if state is TaskState.FAILED:
            telemetry.fail(span, "failed")
    telemetry.record(Metric.TURN_DURATION, time.perf_counter() - began, _about(services, head) | outcome)
    if state in ENDS_TURN and state not in _WITHOUT_AN_ANSWER:  # A question or a reply is output too.
        on_output()
    if head.hidden and head.is_over and not attempt.log.is_open:  # A direct reply, which is never committed.
        count_ended(services, head)


def observed(services: Services, call: Call, work: Callable[[Call], Awaitable[T]]) -> Awaitable[T]:
    """Do a durable call's work, in a span if it runs a function or calls an agent."""
    if services.telemetry is None or call.record.method not in _WITH_A_SPAN:
        return work(call)
    return _in_a_span(services, services.telemetry, call, work)


async def _in_a_span(services: Services, telemetry: Telemetry, call: Call, work: Callable[[Call], Awaitable[T]]) -> T:
    record, began = call.record, time.perf_counter()
    attributes = {"a2a.agent": services.agent.card.name}
    with telemetry.span(f"{record.method} {record.name}", "INTERNAL", attributes, None) as span:
        outcome = await work(call)
        if isinstance(outcome, Failure):
            telemetry.fail(span, outcome.kind)
            attributes = attributes | {"error.type": outcome.kind}
    if record.method != "call":  # That may outlast this process, and its agent has metrics of its own.
        attributes = attributes | {"envoi.step": telemetry.step_label(record.name)}
        telemetry.record(Metric.STEP_DURATION, time.perf_counter() - began, attributes)
    return outcome


def _about(services: Services, head: Head) -> dict[str, str]:
    return {"a2a.agent": services.agent.card.name, "envoi.skill": head.skill}
