"""Printing what an agent or an error says."""

import re
from typing import NoReturn

import click

# Control characters, except tab and line breaks, which could drive the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def inert(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def note(text: str) -> None:
    click.echo(inert(text), err=True)


def fail(message: str, exit_code: int = 1) -> NoReturn:
    note(f"Error: {one_line(message)}")
    raise SystemExit(exit_code)
