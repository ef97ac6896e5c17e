"""A2A agents as the tools of an MCP server. It needs the `mcp` extra."""

import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from .. import _extras
from .._client.client import Client
from .._client.reply import Update
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent
from ._tools.call import ARGUMENTS_DOC, call_agent
from ._tools.naming import SkillTool, claim_name, describe_agent, skill_tools

_extras.require("mcp")

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, InputRequiredResult, TextContent, Tool

__all__ = ["server"]


async def server(*clients: Client) -> MCPServer[Any]:
    """Make an MCP server with a tool for each agent and for each typed skill, named and described from their cards.

    Args:
        *clients: A Client for each agent. They stay yours: keep them open while the server runs, and then close them.

    Returns:
        The server, which is not running yet. A task's progress notes are MCP progress, and a failure an error result.

    Raises:
        A2AError: An agent's card cannot be read.
    """
    mcp_server = _Server()
    cards = [await client.card() for client in clients]
    taken: set[str] = set()
    names = [claim_name(card.name, taken) for card in cards]  # These come first, so that no skill can take one.
    for client, card, name in zip(clients, cards, names, strict=True):
        mcp_server.add_tool(_message_tool(client), name, card.name, f"{describe_agent(card)}\n\n{ARGUMENTS_DOC}")
        for tool in skill_tools(card, name, taken):
            mcp_server.skills[tool.name] = (client, tool)
    return mcp_server


class _Server(MCPServer[Any]):
    """An MCP server that also offers typed skills.

    Those bypass `add_tool`, which makes a schema from a function. A skill has its schema already, and its agent checks
    the arguments.
    """

    def __init__(self) -> None:
        super().__init__("envoi", log_level="WARNING")  # At INFO, httpx2 would log any key in a URL.
        self.skills: dict[str, tuple[Client, SkillTool]] = {}

    async def list_tools(self) -> list[Tool]:
        typed = [
            Tool(name=each.name, title=each.title, description=each.description, input_schema=each.schema)
            for _, each in self.skills.values()
        ]
        return [*await super().list_tools(), *typed]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        if name not in self.skills:
            return await super().call_tool(name, arguments, context)
        client, tool = self.skills[name]
        on_update = None if context is None else _progress_reporter(context)
        result = await call_agent(client, arguments, skill=tool.skill_id, on_update=on_update)
        return _as_mcp_result(result)


def _message_tool(client: Client) -> Callable[..., Awaitable[CallToolResult]]:
    """The function of the tool that sends the agent any message. MCP makes the tool's schema from its signature."""

    async def call(
        message: str, mcp: Context[Any, Any], context_id: str | None = None, task_id: str | None = None
    ) -> CallToolResult:
        result = await call_agent(
            client, message, context_id=context_id or "", task_id=task_id or "", on_update=_progress_reporter(mcp)
        )
        return _as_mcp_result(result)

    return call


def _progress_reporter(mcp: Context[Any, Any]) -> Callable[[Update], Awaitable[None]]:
    """A callback that reports each working status as one more step of MCP progress."""
    steps = itertools.count(1)

    async def report(update: Update) -> None:
        event = update.event
        if isinstance(event, TaskStatusUpdateEvent) and event.status.state is TaskState.WORKING:
            text = event.status.message.text if event.status.message else None
            await mcp.report_progress(next(steps), None, text)

    return report


def _as_mcp_result(result: dict[str, Any]) -> CallToolResult:
    text = TextContent(type="text", text=json.dumps(result, ensure_ascii=False))
    return CallToolResult(content=[text], structured_content=result, is_error=result["outcome"] == "failed")
