"""Putting a signal into a task's record, for a server and for an operator."""

from typing import Any

import msgspec

from .._protocol.errors import TaskNotFoundError, UnsupportedOperationError, quoted
from .._protocol.ids_and_times import new_id, now_micros
from .._protocol.protojson import encode
from .._protocol.tasks import TERMINAL, state_label
from .._protocol.values import to_json_text
from .._stores.base import InDoubtError, Store
from .._stores.records import Head, Key, Kind
from .inputs import Signal

MAX_INPUTS = 10_000
MAX_SIGNAL_BYTES = 1024 * 1024
_KEY_LIFETIME = 600 * 1_000_000


def body_of(name: str, value: Any, max_depth: int) -> bytes:
    """The body of the signal's entry."""
    if not isinstance(name, str):
        raise TypeError(f"A signal's name must be a str, not {type(name).__name__}")
    label = f"The value of the signal {quoted(name)}"
    try:
        document = to_json_text(value, label, max_depth)
    except TypeError as error:
        raise TypeError(f"{label} is not JSON: {error}") from None
    if len(document) > MAX_SIGNAL_BYTES:
        raise ValueError(f"{label} has more than {MAX_SIGNAL_BYTES} bytes. Keep it elsewhere, and send where.")
    return encode(Signal(str.__str__(name), msgspec.Raw(document)))


async def append(store: Store, task_id: str, name: str, body: bytes) -> None:
    """Add a signal to the task's record, and raise unless it is committed."""
    # The key makes it safe to send the signal again when the store's answer is lost.
    key = Key(new_id(), "", task_id, 0, now_micros() + _KEY_LIFETIME, keeps_task=False)
    try:
        is_added = await store.append(task_id, Kind.SIGNAL, body, limit=MAX_INPUTS, key=key)
    except InDoubtError:
        is_added = await store.append(task_id, Kind.SIGNAL, body, limit=MAX_INPUTS, key=key)
        is_added = is_added or await store.find_key(key.digest) is not None
    if not is_added:
        raise _refusal(await store.head(task_id), task_id, name)


def _refusal(head: Head | None, task_id: str, name: str) -> Exception:
    if head is None:
        return TaskNotFoundError(
            f"The signal {quoted(name)} was not sent, since task {quoted(task_id)} was not found. "
            "Use its ctx.task_id, on a server with the same store and namespace."
        )
    if head.state in TERMINAL:
        return UnsupportedOperationError(
            f"The signal {quoted(name)} was not sent, since task {head.id} is already {state_label(head.state)}"
        )
    return too_many_inputs(head)


def too_many_inputs(head: Head) -> UnsupportedOperationError:
    """The error for a task that takes no more signals or inbox messages."""
    return UnsupportedOperationError(
        f"Task {head.id} has taken {MAX_INPUTS:,} signals and inbox messages, which is the most. Go on in a new task."
    )
