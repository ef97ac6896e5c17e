"""A2A agents as the tools of an MCP server."""

import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from .. import _extras
from .._client.client import Client
from .._client.reply import Update
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent
from ._tools.asking import ARGUMENTS, ask
from ._tools.naming import SkillTool, description_of, free_name, skill_tools

_extras.require("mcp")

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, InputRequiredResult, TextContent, Tool

__all__ = ["server"]


async def server(*clients: Client) -> MCPServer[Any]:
    """An MCP server with a tool for each agent and for each typed skill, from their cards. The clients stay yours."""
    made = _Server("envoi", log_level="WARNING")  # at INFO, httpx2 would log any key in a URL
    made.skills = {}
    cards, taken = [await client.card() for client in clients], set[str]()
    names = [free_name(card.name, taken) for card in cards]  # These come first, so that no skill can take one.
    for client, card, name in zip(clients, cards, names, strict=True):
        made.add_tool(_agents_tool(client), name, card.name, f"{description_of(card)}\n\n{ARGUMENTS}")
        made.skills |= {each.name: (client, each) for each in skill_tools(card, name, taken)}
    return made


class _Server(MCPServer[Any]):
    """`add_tool` makes a schema from a function. A skill has its schema already, and its agent checks the arguments."""

    skills: dict[str, tuple[Client, SkillTool]]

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
        on_update = None if context is None else _reporting_to(context)
        return _for_mcp(await ask(client, arguments, skill=tool.skill_id, on_update=on_update))


def _agents_tool(client: Client) -> Callable[..., Awaitable[CallToolResult]]:
    async def call(
        message: str, mcp: Context[Any, Any], context_id: str | None = None, task_id: str | None = None
    ) -> CallToolResult:
        on_update = _reporting_to(mcp)
        return _for_mcp(
            await ask(client, message, context_id=context_id or "", task_id=task_id or "", on_update=on_update)
        )

    return call


def _reporting_to(mcp: Context[Any, Any]) -> Callable[[Update], Awaitable[None]]:
    steps = itertools.count(1)

    async def report(update: Update) -> None:
        event = update.event
        if isinstance(event, TaskStatusUpdateEvent) and event.status.state is TaskState.WORKING:
            await mcp.report_progress(next(steps), None, event.status.message.text if event.status.message else None)

    return report


def _for_mcp(result: dict[str, Any]) -> CallToolResult:
    text = TextContent(type="text", text=json.dumps(result, ensure_ascii=False))
    return CallToolResult(content=[text], structured_content=result, is_error=result["outcome"] == "failed")
