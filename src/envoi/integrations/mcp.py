"""A2A agents as the tools of an MCP server."""

import itertools
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from .. import _extras
from .._client.client import Client
from .._client.reply import Update
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent
from .tools import _ARGUMENTS, _ask

_extras.require("mcp")

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, TextContent

__all__ = ["server"]


async def server(*clients: Client) -> MCPServer[Any]:
    """An MCP server with one tool for each agent, named and described from its card. The clients stay yours."""
    made: MCPServer[Any] = MCPServer("envoi", log_level="WARNING")  # at INFO, httpx2 would log any key in a URL
    taken = set()
    for client in clients:
        card = await client.card()
        stem = re.sub(r"[^a-z0-9]+", "_", card.name.lower()).strip("_")[:56] or "agent"
        name = next(each for at in itertools.count(1) if (each := f"{stem}_{at}" if at > 1 else stem) not in taken)
        taken.add(name)
        skills = [f"- {each.name}: {each.description}" for each in card.skills if each.description != card.description]
        made.add_tool(_tool(client), name, card.name, "\n".join([card.description, *skills, "", _ARGUMENTS]))
    return made


def _tool(client: Client) -> Callable[..., Awaitable[CallToolResult]]:
    async def call(
        message: str, mcp: Context[Any, Any], context_id: str | None = None, task_id: str | None = None
    ) -> CallToolResult:
        steps = itertools.count(1)

        async def report(update: Update) -> None:
            event = update.event
            if isinstance(event, TaskStatusUpdateEvent) and event.status.state is TaskState.WORKING:
                await mcp.report_progress(
                    next(steps), None, event.status.message.text if event.status.message else None
                )

        result = await _ask(client, message, context_id or "", task_id or "", report)
        text = TextContent(type="text", text=json.dumps(result, ensure_ascii=False))
        return CallToolResult(content=[text], structured_content=result, is_error=result["outcome"] == "failed")

    return call
