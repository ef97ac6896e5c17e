"""The entry point."""

import click

from .send import send
from .serve import serve


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="envoi")
def main() -> None:
    """Serve an agent, or call one, over the A2A protocol."""


main.add_command(serve)
main.add_command(send)
