"""`envoi mcp`, which offers agents to an MCP client as tools."""

import asyncio
import contextlib

import click

from .._client.client import Client
from .._protocol.errors import A2AError
from .remote import Remote, remote_command

_CREDENTIAL_OPTIONS = ("token", "api_key", "headers")


@click.command()
@remote_command
@click.argument("more", nargs=-1, metavar="[URL]...")
async def mcp(remote: Remote, more: tuple[str, ...]) -> None:
    """Offer the agent at each URL and its skills to an MCP client, as tools, over standard input and output."""
    from ..integrations.mcp import server  # It needs an extra.

    if more and any(remote.options.get(name) for name in _CREDENTIAL_OPTIONS):
        raise ValueError("Every agent would get these credentials. Run one `envoi mcp` for each.")
    if more and remote.options.get("endpoint"):
        raise ValueError("Every agent's calls would go to this endpoint. Run one `envoi mcp` for each.")
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(url, **remote.options)) for url in (remote.url, *more)]
        mcp_server = await server(*await _without_unreachable(clients))
        await mcp_server.run_stdio_async()


async def _without_unreachable(clients: list[Client]) -> list[Client]:
    """The clients whose cards can be read. If there are none it is all of them, so that the command then fails."""
    results = await asyncio.gather(*(client.card() for client in clients), return_exceptions=True)
    reachable = [client for client, result in zip(clients, results, strict=True) if not isinstance(result, A2AError)]
    if not reachable:
        return clients
    for result in results:
        if isinstance(result, A2AError):
            click.echo(f"An agent is left out: {result.message!r}", err=True)
    return reachable
