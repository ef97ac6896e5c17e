"""Reading named statements from `.sql` files.

The statements are written for PostgreSQL, in the part of its language that a few substitutions turn into SQLite's.
A file is a series of `-- name: x` lines, each followed by a comment and the text. In the text, `:x` is a parameter
and `{x}` includes the text named x. A dialect's own file supplies the few names that the shared files leave open.

A text that starts with `PROCEDURE (parameters)` is several statements that the database runs by itself, once for each
of many rows of arguments and all in one transaction. That takes one round trip, so a process that is paused holds no
lock. Besides statements, it may have:

    IF condition THEN          It may be nested. `THEN` and `END IF;` end their lines.
    END IF;
    verdict := 'word';         What the caller is told about this row. It is NULL unless it is set.
    RETURN 'word';             The same, and the rest is skipped. Either may have an expression for its word.

A dialect's file may replace a procedure. One of PostgreSQL's that names `all_rows` is run once, and sets `verdicts`.
"""

import re
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")

_NAME = re.compile(r"^-- name: (\w+)$", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_INCLUDE = re.compile(r"\{(\w+)\}")
_PROCEDURE = re.compile(r"PROCEDURE \((.*?)\)\n(.*)", re.DOTALL)


class Procedure(NamedTuple):
    """Statements that the database runs for each row of arguments. See the module's overview."""

    parameters: dict[str, str]  # Each name with its type.
    body: str


def load(dialect: str) -> tuple[dict[str, str], dict[str, Procedure]]:
    """The plain statements and the procedures, by name. `dialect` is the package that has a `queries.sql`."""
    texts: dict[str, str] = {}
    for file in [*(files(__package__) / "queries").iterdir(), files(dialect) / "queries.sql"]:
        texts |= _named_texts(file)

    def expanded(text: str) -> str:
        return _INCLUDE.sub(lambda include: expanded(texts[include[1]]), text)

    statements, procedures = {}, {}
    for name, text in texts.items():
        if match := _PROCEDURE.match(expanded(text)):
            declarations = (each.split() for each in match[1].split(","))
            procedures[name] = Procedure(dict(declarations), match[2])
        else:
            statements[name] = expanded(text)
    return statements, procedures


def is_read_only(statement: str) -> bool:
    """Whether a plain statement only reads. No statement that writes starts with WITH, since SQLite has none."""
    return statement.startswith(("SELECT", "WITH"))


def _named_texts(file: Traversable) -> dict[str, str]:
    _, *pieces = _NAME.split(file.read_text())
    return {name: _COMMENT.sub("", text).strip() for name, text in zip(pieces[::2], pieces[1::2], strict=True)}
