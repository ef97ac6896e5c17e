"""The options that several commands share, and the parsers of their values."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}


def option_group(*options: Decorator) -> Decorator:
    """One decorator for several of click's options. The help lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def port_option(default: int) -> Decorator:
    """The `--port` of a page on loopback."""
    return click.option(
        "--port", default=default, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one."
    )


def _secret_option(flag: str, purpose: str) -> Decorator:
    """An option that the environment can set too, which keeps its value off the command line."""
    name = flag.removeprefix("--").upper().replace("-", "_")
    return click.option(
        flag, envvar=[f"ENVOI_{name}", f"A2ACLI_{name}"], metavar="SECRET", help=f"{purpose} Also from ENVOI_{name}."
    )


def _parse_duration(text: str) -> float:
    """The seconds in a duration, which must be more than zero."""
    match = re.fullmatch(r"(?P<number>\d*\.?\d+)(?P<unit>ms|s|m|h|)", text)
    if match is None or float(match["number"]) == 0:
        raise ValueError(f"{text!r} is not a duration such as 30, 500ms or 2m")
    return float(match["number"]) * _SECONDS_PER_UNIT[match["unit"]]


def _parse_header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise ValueError("write it as NAME:VALUE")
    return name.strip(), value.strip()


remote_options = option_group(
    click.argument("url"),
    click.option(
        "-o",
        "--output",
        type=click.Choice(["text", "json"]),
        default="text",
        help="json prints the protocol's objects.",
    ),
    _secret_option("--bearer", "A bearer token."),
    _secret_option("--api-key", "An API key, put where the card asks."),
    click.option(
        "--svc-param", "--header", "headers", multiple=True, type=_parse_header, metavar="NAME:VALUE", help="A header."
    ),
    click.option(
        "--transport", multiple=True, metavar="BINDING", help="jsonrpc, rest or grpc, in order of preference."
    ),
    click.option("--a2a-version", multiple=True, metavar="VERSION", help="1.0, 0.3 or 0.1, in order of preference."),
    click.option("--endpoint", metavar="URL", help="Call this address instead of the card's."),
    click.option("--allow-credentials-to", multiple=True, metavar="ORIGIN", help="Trust another origin on the card."),
    click.option("--ca", type=click.Path(), help="A PEM file with the authority to trust."),
    click.option(
        "--timeout", type=_parse_duration, metavar="DURATION", help="The longest wait for a call.  [default: 1h]"
    ),
    click.option("--poll-interval", type=_parse_duration, metavar="DURATION", help="The pause between polls."),
)
save_option = click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the files returned."
)
fail_option = click.option("--fail", is_flag=True, help="Exit with 1 if the task failed, was rejected or was canceled.")
