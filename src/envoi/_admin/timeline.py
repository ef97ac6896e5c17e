"""What has happened to a task, in order. There is no I/O here.

The events of a task are dropped once it is at rest, and its messages have no time of their own. So the order is put
together from the entries that stay: each later turn says how long the history was, and each answer where it is.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from .._engine.durable.item_order import stream_ordered_by
from .._engine.durable.records import CallRecord, ChildOutcome, records_with_entries
from .._engine.failures import StoredError
from .._engine.inputs import Signal
from .._protocol.content import Message, Part, Role
from .._protocol.ids_and_times import from_micros
from .._protocol.protojson import encode
from .._protocol.tasks import ENDS_TURN, Task, TaskState, state_label
from .._stores.records import Entry, Head, Kind
from .._stores.work import Beginning
from .results import Moment

# Each has the text to keep as its group: before a URL's password, before the value of an Authorization header, and
# before any value whose name looks secret, as in `api_key=...`, `X-Api-Key: ...` or `'password': '...'`.
_CREDENTIALS = re.compile(
    r"""(://)[^/\s]+(?=@)
    | (\b(?:Bearer|Basic)\s)[\w.~+/=-]{8,}
    | ((?:key|token|secret|passw(?:or)?d|credentials?|signature|cookie)['"]?(?:=|:\s?))
      (?:b?'[^'\n]*'|b?"[^"\n]*"|[^&\s'"),]+)""",
    re.IGNORECASE | re.VERBOSE,
)

_Timed = tuple[int, Moment]  # With the time by which it is put in order.


def timeline_of(head: Head, task: Task, entries: Sequence[Entry]) -> list[Moment]:
    """The task's moments in order. Those of one time keep the order in which they are made here."""
    calls = [(record, entry) for record, entry in records_with_entries(entries) if stream_ordered_by(record) is None]
    beginnings = [
        (msgspec.json.decode(each.body, type=Beginning), each.time) for each in entries if each.kind is Kind.ATTEMPT
    ]
    moments = [*_messages(head, task.history, beginnings, calls), *_turns(head, beginnings)]
    moments += [_call(record, entry, task.history) for record, entry in calls]
    moments += [_signal(entry) for entry in entries if entry.kind is Kind.SIGNAL]
    moments += [_error(entry) for entry in entries if entry.kind is Kind.ERROR]
    message = task.status.message
    note = None if message is None or message in task.history[-1:] else text_of(message.parts)
    status = Moment(time=from_micros(head.updated), kind="status", name=state_label(head.state), value=note)
    if head.state in ENDS_TURN:
        return [*_in_order(moments), status]
    return _in_order([*moments, (head.updated, status)])


def text_of(parts: Sequence[Part]) -> str:
    """The parts as one text, with only the name of a file."""
    pieces = []
    for part in parts:
        if part.text is not None:
            pieces.append(part.text)
        elif part.kind == "data":
            pieces.append(encode(part.data).decode())
        else:
            pieces.append(f"[file {part.filename}]" if part.filename else "[file]")
    return " ".join(pieces)


def masked(text: str) -> str:
    """The text with whatever looks like a credential masked. An error's text may quote a request."""
    return _CREDENTIALS.sub(r"\1\2\3***", text)


def _in_order(moments: list[_Timed]) -> list[Moment]:
    return [moment for _, moment in sorted(moments, key=lambda timed: timed[0])]


def _messages(
    head: Head,
    history: Sequence[Message],
    beginnings: Sequence[tuple[Beginning, int]],
    calls: Sequence[tuple[CallRecord, Entry]],
) -> Iterator[_Timed]:
    known = _known_times(head, history, beginnings)
    near: dict[int, int] = {}  # For the other messages, the time of the call that has read them.
    for record, entry in calls:
        if record.method == "inbox" and record.value:
            near |= dict.fromkeys(msgspec.json.decode(record.value, type=list[int]), record.began)
        elif record.method == "ask" and record.value:
            answer = msgspec.json.decode(record.value, type=int)
            near |= {answer - 1: record.began + 1, answer: entry.time}
    if history and history[-1].role is Role.AGENT:  # A question that got no answer.
        asked = [record.began + 1 for record, _ in calls if record.method == "ask" and not record.value]
        near[len(history) - 1] = max(asked, default=head.updated)
    order = min([head.created, *(record.began for record, _ in calls if record.began)])  # A retry has older records.
    for at, message in enumerate(history):
        if at:
            order = max(order, known.get(at) or near.get(at, 0))
        sender = "agent" if message.role is Role.AGENT else "caller"
        time = from_micros(known[at]) if at in known else None
        yield order, Moment(time=time, kind="message", name=sender, value=text_of(message.parts))


def _known_times(head: Head, history: Sequence[Message], beginnings: Sequence[tuple[Beginning, int]]) -> dict[int, int]:
    """The times of the message that began each turn and the question that ended it, by their place in the history."""
    times = {0: head.created}
    for beginning, time in beginnings:
        last = beginning.messages - 1
        if beginning.cause == "message":
            times[last] = time
            last -= 1
        if beginning.waited_since is not None and history[last].role is Role.AGENT:
            times.setdefault(last, beginning.waited_since)
    if history and head.state in ENDS_TURN - {TaskState.FAILED, TaskState.CANCELED} and history[-1].role is Role.AGENT:
        times.setdefault(len(history) - 1, head.updated)
    return times


def _turns(head: Head, beginnings: Sequence[tuple[Beginning, int]]) -> Iterator[_Timed]:
    def turn(time: int, number: int, attempt: int, cause: str) -> _Timed:
        value = {"turn": number, "attempt": attempt, "cause": cause}
        return time, Moment(time=from_micros(time), kind="turn", value=value)

    # A retry begins with the number that the old task had come to.
    later_turns = sum(beginning.waited_in is not None for beginning, _ in beginnings)
    yield turn(head.created, head.turn - later_turns, 1, "message")
    for beginning, time in beginnings:
        if beginning.waited_in is not None and (since := beginning.waited_since) is not None:
            yield since, Moment(time=from_micros(since), kind="status", name=state_label(beginning.waited_in))
        yield turn(time, beginning.turn, beginning.attempt, beginning.cause)


def _call(record: CallRecord, entry: Entry, history: Sequence[Message]) -> _Timed:
    began, failure = record.began or entry.time, record.failure
    return began, Moment(
        time=from_micros(began),
        kind=record.method,
        name="" if record.method == "ask" else record.name,  # A question's name is a digest.
        value=_value_of(record, history) if record.value else None,
        seconds=max(0, entry.time - began) / 1e6 if record.has_outcome else None,
        tries=record.tries,
        error="" if failure is None else masked(failure.message),
        traceback="" if failure is None else masked(failure.traceback),
    )


def _value_of(record: CallRecord, history: Sequence[Message]) -> Any:
    if record.method == "call":
        return msgspec.json.decode(record.value, type=ChildOutcome).text
    value = msgspec.json.decode(record.value)
    # These two record only where their messages are, and a task that still runs may have been read before those came.
    if record.method == "ask":
        return text_of(history[value].parts) if 0 <= value < len(history) else None
    if record.method == "inbox":
        return [text_of(history[at].parts) for at in value if at < len(history)]
    return value


def _signal(entry: Entry) -> _Timed:
    signal = msgspec.json.decode(entry.body, type=Signal)
    value = msgspec.json.decode(signal.value)
    return entry.time, Moment(time=from_micros(entry.time), kind="signal", name=signal.name, value=value)


def _error(entry: Entry) -> _Timed:
    stored = msgspec.json.decode(entry.body, type=StoredError)
    time, traceback = from_micros(entry.time), masked(stored.traceback)
    return entry.time, Moment(
        time=time, kind="error", name=entry.name, error=masked(stored.summary), traceback=traceback
    )
