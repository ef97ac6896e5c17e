"""The tasks that a task has called with `ctx.call`, as its records tell."""

import contextlib

from .._engine.durable.records import ChildProgress
from .._engine.records import task_of
from .._stores.maintenance import Criteria
from .._stores.records import Head
from .family import Family, Found


async def local_child(family: Family, parent: Head, call: ChildProgress) -> Found | None:
    """The call's task, if that is in this store. One that was sent and never answered is known by its message."""
    member = await family.of_agent(call.agent)
    if member is None:
        return None
    if task_id := child_id_in(call):
        head = await member.store.head(task_id)
        return None if head is None else Found(member, head)
    in_its_context = member.store.maintenance.search(Criteria(caller=parent.caller, context_id=call.context_id))
    async with contextlib.aclosing(in_its_context):
        async for head in in_its_context:
            record = await member.store.load(head.id)
            if record is not None and any(each.message_id == call.message_id for each in task_of(record).history):
                return Found(member, head)
    return None


def child_id_in(call: ChildProgress) -> str:
    """The id of the call's task. It is empty until the agent has answered, and for a direct reply."""
    return call.task_id or (call.before.id if call.before else "")
