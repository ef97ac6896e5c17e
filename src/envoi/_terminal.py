"""Printing an agent's or an error's text so that it cannot drive the terminal."""

import re
from typing import NoReturn

import click

# The control characters, except for tabs and line breaks. A carriage return on its own could overwrite a line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def escape_controls(text: str) -> str:
    """Replace the control characters in the text with visible escapes."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    """Put the text on one line, with single spaces and with its control characters escaped."""
    return escape_controls(" ".join(text.split()))


def note(text: str) -> None:
    """Print the text to standard error, with its control characters escaped."""
    click.echo(escape_controls(text), err=True)


def fail(message: str, exit_code: int = 1) -> NoReturn:
    """Print an error as one line, and exit."""
    note(f"Error: {one_line(message)}")
    raise SystemExit(exit_code)
