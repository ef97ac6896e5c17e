"""The contract between operators and every store: searching across callers, counting, erasing and copying.

Like a `Store`, it is about one namespace. Any call may raise StoreError, and is safe to repeat.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .._protocol.tasks import TaskState
from .records import Head

if TYPE_CHECKING:
    from .rows import Row


class Criteria(NamedTuple):
    """Which tasks to look for. None matches any."""

    state: TaskState | None = None
    caller: str | None = None
    tenant: str | None = None
    context_id: str | None = None
    skill: str | None = None
    since: int = 0
    before: tuple[int, str] = (2**63 - 1, "")  # A task's `updated` and `id` must be below these.
    # A head does not show these two.
    reference: str | None = None
    has_failed_webhook: bool = False

    def matches(self, head: Head) -> bool:
        """Whether the task matches, as far as its head shows."""
        return (
            self.state in (None, head.state)
            and self.caller in (None, head.caller)
            and self.tenant in (None, head.tenant)
            and self.context_id in (None, head.context_id)
            and self.skill in (None, head.skill)
            and self.since <= head.updated
            and (head.updated, head.id) < self.before
        )


class TaskCount(NamedTuple):
    """How many tasks have one skill and state, and how many of those are at each stage of a turn."""

    skill: str
    state: TaskState
    tasks: int
    running: int
    queued: int
    paused: int


class WebhookCounts(NamedTuple):
    """How many webhooks are in each condition. One may be in several."""

    pending: int
    failing: int
    given_up: int


class Maintenance(Protocol):
    """What operators ask of one namespace of a store. See the module's overview."""

    async def namespaces(self) -> dict[str, str]:
        """Every namespace that the store knows of, with its root. That of an agent which is served is its own root."""

    async def replicas(self) -> int:
        """How many processes serve this namespace. One that was killed counts until its lease has run out."""

    async def is_served(self) -> bool:
        """Whether any process that serves this namespace is alive, even if it takes a lease to find that out."""

    def search(self, criteria: Criteria) -> AsyncGenerator[Head, None]:
        """The matches, hidden ones too, from the highest `updated` and `id` down. One that changes may be missed."""

    async def count_tasks(self) -> list[TaskCount]:
        """Count the tasks by skill and state. It looks at every one."""

    async def count_webhooks(self) -> WebhookCounts:
        """Count the webhooks. It looks at every one that has something to send or has lost something."""

    async def rewind_webhooks(self, task_id: str) -> None:
        """Have the task's webhooks that are in trouble tried now, from the first event that each has lost."""

    async def erase(self, task_ids: Sequence[str]) -> None:
        """Delete these tasks with all that belongs to them, whoever holds them."""

    async def scrub(self) -> None:
        """Remove from the store's files what deleted rows have left there, as far as this kind of store can."""

    def export(self, task_ids: Sequence[str]) -> AsyncGenerator[list["Row"], None]:
        """All that is kept of these tasks, a few at a time. Nothing else may be writing to them."""

    async def insert(self, rows: Sequence["Row"]) -> None:
        """Add exported tasks that no process holds, in place of any with their ids. Each comes whole or not at all."""
