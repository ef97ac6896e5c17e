"""Ids that 0.1 callers chose. Each stands for the newest task begun under it, in any version's requests."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._protocol.errors import TaskNotFoundError
from .._stores.base import Store
from .._stores.records import Head, Owner
from .._wire import operations as op
from .._wire.versions import V01
from .call import Call
from .checks import owner_of

T = TypeVar("T")
_Handler = Callable[[Any, Call], Awaitable[T]]

ID_FIELDS = dict.fromkeys([op.GET, op.CANCEL, op.SUBSCRIBE], "id") | dict.fromkeys(op.WEBHOOK_OPERATIONS, "task_id")


async def head_named(store: Store, name: str, owner: Owner, version: str) -> Head | None:
    """A 0.1 caller may have chosen a real id as an alias, so for 0.1 the alias comes first."""
    if version == V01 and (head := await store.find_alias(owner, name)):
        return head
    head = await store.head(name)
    if head is not None and head.owner == owner and not head.hidden:
        return head
    return None if version == V01 else await store.find_alias(owner, name)


def resolving(store: Store, field: str, handler: _Handler[T]) -> _Handler[T]:
    """Lets an operation take an alias in `field`, at no cost to a request with a real id."""

    async def resolve(request: Any, call: Call) -> bool:
        name = getattr(request, field)
        head = await store.find_alias(owner_of(call, request.tenant), name)
        if head is not None:
            call.alias = name
            setattr(request, field, head.id)
        return head is not None

    async def handle(request: Any, call: Call) -> T:
        if call.version == V01:
            await resolve(request, call)
            return await handler(request, call)
        try:
            return await handler(request, call)
        except TaskNotFoundError:
            if not await resolve(request, call):
                raise
        return await handler(request, call)

    return handle
