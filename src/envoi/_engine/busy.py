"""`when_busy`: what a task does while another of its context has a turn.

Unless they run in parallel, the tasks of one owner's context share a queue key. The store keeps those that have a turn
in a line, and lets only the first be claimed. That is all that "queue" needs. "reject" makes an empty line a guard on
a new task's first write, and "interrupt" cancels the line before that write. It looks again afterwards, for tasks that
have come at the same time.
"""

import hashlib

from .._agents.agent import Agent
from .._protocol.errors import UnsupportedOperationError, quoted
from .._protocol.protojson import encode
from .._stores.records import Head, Owner


def queue_key(agent: Agent, owner: Owner, context_id: str) -> str | None:
    """The key of the line that a context's tasks wait in, or None if they run in parallel.

    It is stored, so how it is made is part of the format.
    """
    if agent.when_busy == "parallel":
        return None
    return hashlib.sha256(encode((*owner, context_id))).hexdigest()[:32]


def refusal(head: Head) -> UnsupportedOperationError:
    """The error for a new task that "reject" has kept out."""
    return UnsupportedOperationError(
        f"The agent is busy with another task of the context {quoted(head.context_id)}, and takes one at a time "
        '(when_busy="reject"). Send this again when that task has ended, or cancel it.'
    )
