"""The operations that look at tasks: get, list and subscribe."""

import base64
import contextlib
from typing import Annotated

import msgspec

from .._protocol.errors import TaskNotFoundError, UnavailableError, UnsupportedOperationError, invalid_field, quoted
from .._protocol.ids_and_times import to_micros
from .._protocol.protojson import encode
from .._protocol.requests import GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest
from .._protocol.tasks import TERMINAL, TaskState, state_label
from .._stores.records import Head, Owner, Query, Record
from .call import RequestInfo
from .checks import Checks, owner_of
from .feeds import Cursor
from .records import completed, task_json, trimmed
from .scheduler import Scheduler
from .services import Services

_DEFAULT_PAGE_SIZE = 50
_MAX_PAGE_SIZE = 100
_MAX_PAGE_BYTES = 8 * 1024 * 1024  # A page ends with the task that takes it beyond this.
# A page token is the `updated` and the id of the page's last task, as JSON in base64.
_PageToken = tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)], str]


def owned(head: Head | None, task_id: str, owner: Owner | None) -> Head:
    """Return the head if this owner may see its task, and otherwise raise TaskNotFoundError.

    Someone else's task looks exactly like one that does not exist. The server itself has no `owner`, and sees
    everyone's.
    """
    if not task_id:
        raise invalid_field("id", "is required")
    if head is None or head.hidden or (owner is not None and head.owner != owner):
        raise TaskNotFoundError(f"Task {quoted(task_id)} was not found")
    return head


class Reading:
    """GetTask, ListTasks and SubscribeToTask. They show only what is committed."""

    def __init__(self, services: Services, scheduler: Scheduler, checks: Checks) -> None:
        self._feeds = services.feeds
        self._store = services.store
        self._scheduler = scheduler
        self._checks = checks

    async def get(self, request: GetTaskRequest, call: RequestInfo) -> bytes:
        """GetTask: return the task as ProtoJSON."""
        _, _, task = await self.current(request.id, owner_of(call, request.tenant))
        return trimmed(task, request.history_length)

    async def list(self, request: ListTasksRequest, call: RequestInfo) -> bytes:
        """ListTasks: return a page of the owner's tasks as ProtoJSON, the most recently updated first."""
        size = _DEFAULT_PAGE_SIZE if request.page_size is None else request.page_size
        if not 1 <= size <= _MAX_PAGE_SIZE:
            raise invalid_field("pageSize", f"must be from 1 to {_MAX_PAGE_SIZE}")
        since = request.status_timestamp_after
        query = Query(
            owner_of(call, request.tenant),
            request.context_id,
            None if request.status is TaskState.UNSPECIFIED else request.status,
            None if since is None else to_micros(since),
        )
        before = _read_token(request.page_token) if request.page_token else None

        def view(record: Record) -> bytes:
            return task_json(record, request.history_length, artifacts=bool(request.include_artifacts))

        found = await self._store.find(query, before, size + 1)  # One more shows whether another page follows.
        tasks = []
        taken = 0  # This also counts a task that is left out, because it is gone or damaged.
        page_bytes = 0
        for listed in found[:size]:
            taken += 1
            if task := await completed(self._store, listed, view):
                tasks.append(msgspec.Raw(task))
                page_bytes += len(task)
            if page_bytes > _MAX_PAGE_BYTES:
                break
        token = _write_token(found[taken - 1].head) if len(found) > taken else ""
        has_every_match = not before and len(found) <= size
        total = len(found) if has_every_match else await self._store.count(query)
        return encode({"tasks": tasks, "nextPageToken": token, "pageSize": size, "totalSize": total})

    async def subscribe(self, request: SubscribeToTaskRequest, call: RequestInfo) -> Cursor:
        """SubscribeToTask: return a cursor that gives the task as it stands, and then every later event."""
        self._checks.streaming()
        self._feeds.check_room(call.caller.id)
        cursor = self._feeds.follow(request.id, TERMINAL, call.caller.id)
        with cursor.closed_on_error():
            seq, state, task = await self.current(request.id, owner_of(call, request.tenant))
            if state in TERMINAL:
                raise UnsupportedOperationError(
                    f"Task {request.id} is {state_label(state)}, so there is nothing to subscribe to. Get it instead."
                )
        cursor.start(b'{"task":' + task + b"}", seq)
        return cursor

    async def current(self, task_id: str, owner: Owner) -> tuple[int, TaskState, bytes]:
        """The committed task as ProtoJSON, after its seq and its state.

        A task that runs in this process is taken from memory once the store has caught up, which saves replaying its
        log.
        """
        turn = self._scheduler.turns.get(task_id)
        if turn is not None and (log := turn.log) is not None and log.is_flowing and not turn.is_cleaned_up:
            head = owned(log.head, task_id, owner)
            # These are taken before any wait, since the handler goes on changing the head and the task.
            seq, state, inputs = head.seq, head.state, head.inputs
            task = encode(log.live.task)
            with contextlib.suppress(UnavailableError):
                is_committed = await log.flush()
                # Asked afterwards, the store shows a cancel or takeover that we have not heard of yet.
                stored = await self._store.head(task_id) if is_committed else None
                is_ours = stored is not None and stored.epoch == head.epoch and stored.seq <= log.sent_seq
                if stored is not None and is_ours and stored.state is state and stored.inputs == inputs:
                    return seq, state, task
        record = await self.record(task_id, owner)
        return record.head.seq, record.head.state, task_json(record)

    async def record(self, task_id: str, owner: Owner | None) -> Record:
        """The stored record of a task that this owner may see."""
        record = await self._store.load(task_id)
        owned(record.head if record else None, task_id, owner)
        assert record is not None
        return record


def _write_token(last: Head) -> str:
    """The token of the page that follows this task."""
    return base64.urlsafe_b64encode(encode((last.updated, last.id))).decode().rstrip("=")


def _read_token(token: str) -> tuple[int, str]:
    """The `updated` and the id in a page token."""
    try:
        standard = token[:400].replace("-", "+").replace("_", "/")  # `urlsafe_b64decode` would warn of a stray slash.
        return msgspec.json.decode(base64.b64decode(standard + "=="), type=_PageToken)
    except (ValueError, msgspec.DecodeError):
        raise invalid_field("pageToken", "is not a nextPageToken of this server") from None
