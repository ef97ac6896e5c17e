"""Aliases: the task ids that callers of A2A 0.1 chose themselves.

Envoi makes every task's real id, so such a choice is kept as an alias. It stands for the newest task that its owner has
begun under it, in the requests of any version.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._protocol.errors import TaskNotFoundError
from .._stores.base import Store
from .._stores.records import Head, Owner
from .._wire import operations as op
from .._wire.versions import V01
from .call import RequestInfo
from .checks import owner_of

T = TypeVar("T")
_Handler = Callable[[Any, RequestInfo], Awaitable[T]]

# For each operation that `resolving` wraps, the field of its request that names the task.
ID_FIELDS = {
    **dict.fromkeys([op.GET, op.CANCEL, op.SUBSCRIBE], "id"),
    **dict.fromkeys(op.WEBHOOK_OPERATIONS, "task_id"),
}


async def head_named(store: Store, name: str, owner: Owner, version: str) -> Head | None:
    """The head of the owner's task that has this id or alias, if there is one.

    A 0.1 caller may have chosen a real id as an alias, so for 0.1 the alias comes first.
    """
    if version == V01 and (head := await store.find_alias(owner, name)):
        return head
    head = await store.head(name)
    if head is not None and head.owner == owner and not head.hidden:
        return head
    return None if version == V01 else await store.find_alias(owner, name)


def resolving(store: Store, field: str, handler: _Handler[T]) -> _Handler[T]:
    """Wrap an operation so that it takes an alias in its request's `field`.

    Except in 0.1, the alias is looked up only once the task was not found. So a request with a real id costs no more.
    """

    async def resolve(request: Any, call: RequestInfo) -> bool:
        """If the request names an alias, put the task's real id in its place. Returns whether it did."""
        name = getattr(request, field)
        head = await store.find_alias(owner_of(call, request.tenant), name)
        if head is not None:
            call.alias = name
            setattr(request, field, head.id)
        return head is not None

    async def handle(request: Any, call: RequestInfo) -> T:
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
