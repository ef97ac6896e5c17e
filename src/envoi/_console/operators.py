"""The routes of the operator's view. They work on a store, across callers, with all the rights of an Admin."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import msgspec

from .._admin.admin import Admin
from .._admin.commands import first_page, typed_json
from .._admin.filters import TaskFilter
from .._admin.results import Moment
from .._protocol import protojson
from .._protocol.errors import TaskNotFoundError
from .._server.addresses import Addresses
from .._stores.base import StoreError
from .app import PageApp, PageCall, Route
from .frames import Frames, version_of
from .outcomes import outcomes_of

T = TypeVar("T")

_PAGE_SIZE = 25
_MAX_VALUE_CHARACTERS = 10_000


class _Search(msgspec.Struct, rename="camel"):
    """The filters of a search. `seconds` is how far back to look."""

    state: str | None = None
    caller: str | None = None
    tenant: str | None = None
    context_id: str | None = None
    skill: str | None = None
    reference: str | None = None
    failed_webhook: bool = False
    seconds: Annotated[int, msgspec.Meta(gt=0, lt=10**9)] | None = None
    after: str | None = None

    def filter(self) -> TaskFilter:
        return TaskFilter(
            state=self.state,
            caller=self.caller,
            tenant=self.tenant,
            context_id=self.context_id,
            skill=self.skill,
            reference=self.reference,
            failed_webhook=self.failed_webhook,
            since=None if self.seconds is None else datetime.now(UTC) - timedelta(seconds=self.seconds),
        )


class _AboutTask(msgspec.Struct, rename="camel"):
    """A task to act on. `version` is that of the page's copy. A signal has a `name`, and a `value` as JSON."""

    task_id: str
    version: str = ""
    name: str = ""
    value: str = ""


def operators_app(new_admin: Callable[[], Admin], addresses: Addresses) -> PageApp:
    """The view's ASGI app. Each call opens the store afresh, so that one which was replaced is not shown any more."""

    def route(kind: type[T], handler: Callable[[Admin, T], Awaitable[object]]) -> Route:
        async def answer(call: PageCall) -> None:
            params = await call.body.first_line(kind)
            try:
                async with new_admin() as admin:
                    await call.emit(await handler(admin, params))
            except TaskNotFoundError as error:
                await call.emit({"error": {"kind": "missing", "message": str(error)}})
            except (StoreError, OSError) as error:
                await call.emit({"error": {"kind": "unreachable", "message": str(error)}})

        return answer

    routes = {
        "tasks": route(_Search, _tasks),
        "outcomes": route(_Search, _outcomes),
        "story": route(_AboutTask, _story),
        "retry": route(_AboutTask, _retry),
        "signal": route(_AboutTask, _signal),
        "cancel": route(_AboutTask, _cancel),
    }
    return PageApp("/", "operator", routes, addresses)


async def _tasks(admin: Admin, params: _Search) -> object:
    rows, cursor = await first_page(admin.list_tasks(after=params.after, **params.filter()), _PAGE_SIZE)
    return {"rows": rows, "next": cursor}


async def _outcomes(admin: Admin, params: _Search) -> object:
    filters = params.filter()
    async with contextlib.aclosing(admin.list_tasks(**filters)) as tasks:
        outcomes = await outcomes_of(tasks, filters["since"])
    return {"outcomes": outcomes, "stats": await admin.stats()}


async def _story(admin: Admin, params: _AboutTask) -> object:
    """A task's story. Its messages and output are included only if the page does not have this version."""
    story = await admin.inspect(params.task_id)
    view = msgspec.structs.asdict(story) | {"timeline": list(map(_moment_for_page, story.timeline)), "task": None}
    if (version := version_of(story.task)) != params.version:
        view["task"] = await asyncio.to_thread(Frames(is_envoi=True).next, story.task) | {"version": version}
    return {"story": view}


def _moment_for_page(moment: Moment) -> dict[str, Any]:
    """A moment of the timeline. Its value goes as text, since the page could not hold every number."""
    value = moment.value
    if moment.kind != "turn" and value is not None:
        text = value if moment.kind in ("message", "status") else protojson.encode(value).decode()
        value = text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}…"
    return msgspec.structs.asdict(moment) | {"value": value}


async def _retry(admin: Admin, params: _AboutTask) -> object:
    return {"taskId": (await admin.retry(params.task_id)).id}


async def _signal(admin: Admin, params: _AboutTask) -> object:
    await admin.signal(params.task_id, params.name, typed_json(params.value.strip() or "null", "The value"))
    return {}


async def _cancel(admin: Admin, params: _AboutTask) -> object:
    await admin.cancel(params.task_id)
    return {}
