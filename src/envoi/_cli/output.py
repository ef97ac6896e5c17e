"""Printing text, JSON and tables on standard output, and the codes that a command exits with."""

import enum
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from .._protocol.protojson import encode
from .._terminal import escape_controls, one_line

_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f]")


class ExitCode(enum.IntEnum):
    """How a command has failed. JSON output has these names in its error codes, such as `A2ACLI_ERR_USAGE`."""

    INTERNAL = 1
    USAGE = 2
    UNREACHABLE = 3
    AUTH_FAILED = 4
    TIMEOUT = 5

    @property
    def error_code(self) -> str:
        """Its code in JSON output."""
        return f"A2ACLI_ERR_{self.name}"


def write(text: str) -> None:
    """Print text at once. A terminal gets its control characters escaped, and a pipe gets it exactly as it is."""
    if sys.stdout.isatty():
        text = escape_controls(text)
    sys.stdout.write(text)
    sys.stdout.flush()


def print_json(value: object) -> None:
    """Print a value as one line of JSON. Every control character is escaped, since it could drive a terminal."""
    text = encode(value).decode()
    text = _CONTROLS_THAT_JSON_ALLOWS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def print_json_error(code: str, message: str) -> None:
    """Print a failure in the form that scripts read."""
    print_json({"error": {"code": code, "message": message}})


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table in a terminal. A pipe gets only the rows, with tabs between their cells."""
    escaped_rows = [[one_line(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        write("".join("\t".join(row) + "\n" for row in escaped_rows))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == "Id")
    for row in escaped_rows:
        table.add_row(*map(Text, row))  # rich would look for markup in a plain string.
    Console().print(table)


def format_time(moment: datetime | None) -> str:
    """The time to the second, in a form that `--since` takes. It is empty for None."""
    if moment is None:
        return ""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
