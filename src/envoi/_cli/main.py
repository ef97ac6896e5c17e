"""The entry point, which gathers the commands."""

import io
import sys

import click
from click.shell_completion import get_completion_class

from .admin import admin
from .card import card
from .check import check
from .console import console
from .mcp import mcp
from .send import chat, send
from .serve import serve
from .task import task


@click.group(
    commands=[admin, card, chat, check, console, mcp, send, serve, task],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(None, "-v", "--version", package_name="envoi")
def main() -> None:
    """Serve an agent, or call one, over the A2A protocol."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # An answer may be in any script, whatever the locale.


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes these commands in a shell."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(main, {}, "envoi", "_ENVOI_COMPLETE").source())
