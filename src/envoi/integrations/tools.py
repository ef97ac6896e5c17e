"""A remote agent as tools for a model. It needs no extra."""

import functools
from typing import Any, Unpack

from .._agents.agent import Agent
from .._client.client import Client, Target
from .._client.client_options import ClientOptions
from .._server.server import Server
from ._tools.call import ARGUMENTS_DOC, call_agent
from ._tools.naming import claim_name, describe_agent, skill_tools
from ._tools.signatures import Tool, typed_function

__all__ = ["tool", "toolset"]


def tool(agent: Target, *, name: str, description: str, **options: Unpack[ClientOptions]) -> Tool:
    """Make a tool that sends a message to an agent.

    LangChain, LangGraph and Pydantic AI take the tool as it is. A call that is canceled cancels its task.

    Args:
        agent: What to call, as for a Client.
        name: The function's name, which a model sees.
        description: The beginning of its docstring, which tells a model when to use it.
        **options: As for a Client.

    Returns:
        An async function of a `message` and, to go on from an earlier result, a `context_id` or a `task_id`. It returns
            a dict whose `outcome` is "answer", "question", "needs authorization" or "failed". The text is under that
            same key, or under `reason` for the last two, so a model cannot take either for an answer.

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.integrations.tools import tool


        @envoi.agent
        async def shout(ctx: envoi.Context):
            return ctx.text.upper()


        async def main():
            call_shout = tool(shout, name="shout", description="Repeats a text in capitals.")
            result = await call_shout("hello")
            print(result["outcome"], result["answer"])  # prints: answer HELLO


        asyncio.run(main())
        ```
    """
    target = _shared_target(agent)

    async def call(message: str, context_id: str = "", task_id: str = "") -> dict[str, Any]:
        async with Client(target, **options) as client:
            return await call_agent(client, message, context_id=context_id, task_id=task_id)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"{description}\n\n{ARGUMENTS_DOC}"
    return call


async def toolset(agent: Target, *, name: str | None = None, **options: Unpack[ClientOptions]) -> list[Tool]:
    """Make tools for an agent and for each of its typed skills, named and described from its card.

    Args:
        agent: What to call, as for a Client.
        name: The name of the first tool, and the beginning of the others'. By default it is from the card.
        **options: As for a Client.

    Returns:
        The agent's `tool`, and then a function with the parameters of each typed skill. The first also answers the
            questions that the others come back with.

    Raises:
        A2AError: The agent's card cannot be read.
    """
    target = _shared_target(agent)

    async def call_skill(skill: str, arguments: dict[str, Any]) -> dict[str, Any]:
        async with Client(target, **options) as client:
            return await call_agent(client, arguments, skill=skill)

    async with Client(target, **options) as client:
        card = await client.card()
    name = name or claim_name(card.name, taken=set())
    message_tool = tool(target, name=name, description=describe_agent(card), **options)
    skills = skill_tools(card, name, taken={name})
    typed_tools = [typed_function(skill, functools.partial(call_skill, skill.skill_id)) for skill in skills]
    return [message_tool, *typed_tools]


def _shared_target(agent: Target) -> Target:
    """What every call's Client is to call. An Agent gets one Server, so that its tasks outlast each of them."""
    return Server(agent) if isinstance(agent, Agent) else agent
