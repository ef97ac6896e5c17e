"""A remote agent as tools for a model. It needs no extra."""

import functools
from typing import Any, Unpack

from .._agents.agent import Agent
from .._client.client import Client, Target
from .._client.client_options import ClientOptions
from .._server.server import Server
from ._tools.asking import ARGUMENTS, ask
from ._tools.naming import description_of, free_name, skill_tools
from ._tools.signatures import Tool, typed_function

__all__ = ["tool", "toolset"]


def tool(agent: Target, *, name: str, description: str, **options: Unpack[ClientOptions]) -> Tool:
    """A typed async function with this name and docstring. `agent` and `options` are those of a Client.

    Its result's `outcome` is "answer", "question", "needs authorization" or "failed". The text is under that same
    key, or under `reason` for the last two, so a model cannot take either for an answer.
    """
    target = _lasting(agent)

    async def call(message: str, context_id: str = "", task_id: str = "") -> dict[str, Any]:
        async with Client(target, **options) as client:
            return await ask(client, message, context_id=context_id, task_id=task_id)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"{description}\n\n{ARGUMENTS}"
    return call


async def toolset(agent: Target, *, name: str | None = None, **options: Unpack[ClientOptions]) -> list[Tool]:
    """The agent's `tool`, and then a function with the parameters of each typed skill, all made from its card.

    The first also answers the questions that the others come back with.

    Args:
        agent: As for a Client.
        name: Of the first, and the beginning of the others'. By default it is from the card.
        **options: As for a Client.
    """
    target = _lasting(agent)

    async def call(skill: str, arguments: dict[str, Any]) -> dict[str, Any]:
        async with Client(target, **options) as client:
            return await ask(client, arguments, skill=skill)

    async with Client(target, **options) as client:
        card = await client.card()
    name = name or free_name(card.name, set())
    typed = [typed_function(each, functools.partial(call, each.skill_id)) for each in skill_tools(card, name, {name})]
    return [tool(target, name=name, description=description_of(card), **options), *typed]


def _lasting(agent: Target) -> Target:
    """The tasks of an agent in this process must outlast each call's client."""
    return Server(agent) if isinstance(agent, Agent) else agent
