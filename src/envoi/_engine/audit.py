"""The entries that a task leaves for operators: when each attempt began, and where a retry would go on."""

from typing import Literal

from msgspec.structs import replace

from .._agents.agent import Agent
from .._protocol.ids_and_times import now_micros
from .._protocol.protojson import encode
from .._stores.records import Head, Kind
from .._stores.work import Beginning, Restart, Work
from . import busy
from .durable.records import calls_behind
from .log import TaskLog


def note_turn(log: TaskLog, work: Work, cause: Literal["message", "wake"]) -> None:
    """Record that a task which waited begins its next turn. Its head must still have the status in which it waited."""
    head = log.head
    work.turn_began, work.has_output = now_micros(), False
    beginning = Beginning(
        turn=head.turn,
        cause=cause,
        messages=len(log.live.task.history),
        waited_in=head.state,
        waited_since=head.updated,
    )
    log.add_entry(Kind.ATTEMPT, "", encode(beginning))


def note_attempt(log: TaskLog, work: Work, cause: Literal["crash", "stop"]) -> None:
    """Record that a turn which was cut off begins again."""
    beginning = Beginning(turn=log.head.turn, attempt=work.attempt, cause=cause, messages=len(log.live.task.history))
    log.add_entry(Kind.ATTEMPT, "", encode(beginning))


def restart_of(agent: Agent, head: Head, work: Work, error: BaseException | None = None) -> bytes:
    """The body of the entry for a task that ends badly."""
    restart = Restart(
        work=without_token(work),
        queue_key=busy.queue_key(agent, head.owner, head.context_id),
        causes=calls_behind(error),
    )
    return encode(restart)


def without_token(work: Work) -> Work:
    """A copy without the caller's token, which must not outlast the task that it was sent for."""
    return replace(work, request=replace(work.request, caller=replace(work.request.caller, token="")))
