"""Tasks as the messages of a chat, for `ctx.messages`. There is no I/O here.

A task keeps its messages apart from its artifacts, and the protocol does not say which turn made an artifact. The ids
that Envoi makes up do, and each turn but a task's last ends with a message of the agent's.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from .._protocol.answers import as_one_message
from .._protocol.content import Artifact, Message, Role
from .._protocol.protojson import deep_copy
from .._protocol.tasks import Task, TaskState
from .._stores.work import Extent, Work

RETRY_OF = "retryOf"  # In the metadata of a task that an operator has made, the id of the task that it retries.

_TURN_IN_ID = re.compile(r"(?:text|artifact)-(\d{1,9})\b")
_WITHOUT_AN_ANSWER = frozenset({TaskState.FAILED, TaskState.CANCELED, TaskState.SUBMITTED, TaskState.WORKING})


def retry_of(task: Task) -> str:
    """The id of the task that this one is a retry of, or the empty string."""
    task_id: str = (task.metadata or {}).get(RETRY_OF, "")
    return task_id


def turn_of(artifact: Artifact) -> int | None:
    """The number of the turn that has made it, if its id is one that Envoi has made up."""
    named = _TURN_IN_ID.match(artifact.artifact_id)
    return int(named[1]) if named else None


def without_retried(earlier: Sequence[Task], own: Task) -> list[Task]:
    """The earlier tasks, less those that have been retried.

    A retry has all the messages of the task before it, and a model must not see those twice.
    """
    retried = {retry_of(task) for task in (*earlier, own)}
    return [task for task in earlier if task.id not in retried]


def most_recent(earlier: Sequence[Task], own: list[Message], limit: int) -> list[Message]:
    """The last `limit` messages, less any of the agent's at the start, which some models refuse."""
    messages = [each for task in earlier for each in _of(task, has_answer=task.status.state not in _WITHOUT_AN_ANSWER)]
    recent = [*messages, *own][-limit:]
    return next((recent[at:] for at, each in enumerate(recent) if each.role is not Role.AGENT), recent)


def of_running(task: Task, work: Work) -> list[Message]:
    """The running task's own messages, up to the one that its handler was called for."""
    if work.message is not None and work.before_rerun is not None:
        return _up_to_rerun(task, work.message, work.before_rerun)
    end = None if work.message is None else work.message + 1
    return _of(deep_copy(replace(task, history=task.history[:end])), has_answer=False)


def _up_to_rerun(task: Task, place: int, extent: Extent) -> list[Message]:
    """The messages of a task whose handler is called again for one from its inbox.

    A message from the inbox goes last, or a model would not see that those before it have been answered.

    What came after it is still unread, except for the agent's questions and their answers.
    """
    history, artifacts = task.history[: extent.messages], task.artifacts[: extent.artifacts]
    earlier = deep_copy(replace(task, history=history, artifacts=artifacts))
    message, since = earlier.history[place], pairwise(earlier.history[place:])
    earlier.history[place:] = [each for before, each in since if Role.AGENT in (before.role, each.role)]
    return [*_of(earlier, has_answer=True), message]


def _of(task: Task, *, has_answer: bool) -> list[Message]:
    """A task's messages, with each turn's output as one.

    `has_answer` adds that of a last turn with no closing message.
    """
    by_turn: dict[int, list[Artifact]] = defaultdict(list)
    turns = sum(each.role is Role.AGENT for each in task.history)
    has_open_turn = bool(task.history) and task.history[-1].role is not Role.AGENT
    last_turn = turns + has_open_turn
    for artifact in task.artifacts:
        made_in = turn_of(artifact)
        by_turn[last_turn if made_in is None else min(made_in, last_turn)].append(artifact)
    messages, turn = [], 0
    for message in task.history:
        if message.role is Role.AGENT:
            turn += 1
            messages += _answer(task, by_turn[turn], [message])
        else:
            messages.append(message)
    if has_answer and has_open_turn:
        messages += _answer(task, by_turn[last_turn], [])
    return messages


def _answer(task: Task, artifacts: list[Artifact], closing: list[Message]) -> list[Message]:
    pieces = [Message(role=Role.AGENT, context_id=task.context_id, task_id=task.id, parts=a.parts) for a in artifacts]
    answer = as_one_message([*pieces, *closing])
    return [] if answer is None else [answer]
