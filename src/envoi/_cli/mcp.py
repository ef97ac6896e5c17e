"""envoi mcp"""

import asyncio
import contextlib

import click

from .._client.client import Client
from .._protocol.errors import A2AError
from .calling import Remote, calls_an_agent


@click.command()
@calls_an_agent
@click.argument("more", nargs=-1, metavar="[URL]...")
async def mcp(remote: Remote, more: tuple[str, ...]) -> None:
    """Offer the agent at each URL and its skills to an MCP client, as tools, over standard input and output."""
    from ..integrations.mcp import server

    if more and any(map(remote.options.get, ("token", "api_key", "headers"))):
        raise ValueError("Every agent would get these credentials. Run one `envoi mcp` for each.")
    if more and remote.options.get("endpoint"):
        raise ValueError("Every agent's calls would go to this endpoint. Run one `envoi mcp` for each.")
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(url, **remote.options)) for url in (remote.url, *more)]
        cards = await asyncio.gather(*(client.card() for client in clients), return_exceptions=True)
        reached = [client for client, card in zip(clients, cards, strict=True) if not isinstance(card, A2AError)]
        for error in cards if reached else ():
            if isinstance(error, A2AError):
                click.echo(f"An agent is left out: {error.message!r}", err=True)
        await (await server(*reached or clients)).run_stdio_async()
