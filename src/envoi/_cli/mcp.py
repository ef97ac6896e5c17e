"""envoi mcp"""

import contextlib

import click

from .._client.client import Client
from .calling import Remote, calls_an_agent


@click.command()
@calls_an_agent
@click.argument("more", nargs=-1, metavar="[URL]...")
async def mcp(remote: Remote, more: tuple[str, ...]) -> None:
    """Offer the agent at each URL to an MCP client, as a tool, over standard input and output."""
    from ..integrations.mcp import server

    if more and any(map(remote.options.get, ("token", "api_key", "headers"))):
        raise ValueError("Every agent would get these credentials. Run one `envoi mcp` for each.")
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(url, **remote.options)) for url in (remote.url, *more)]
        await (await server(*clients)).run_stdio_async()
