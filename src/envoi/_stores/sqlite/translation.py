"""The shared statements in SQLite's language.

SQLite has no procedures, but it has triggers. A procedure becomes a temporary view, with a trigger that runs in place
of each insert into it. So a whole commit is one statement, and the writing thread has to win the GIL back from a busy
event loop only once for it. A trigger has no IF either, so a block becomes a view of its own, whose trigger has the
block's condition.
"""

import functools
import re
from collections.abc import Iterator
from itertools import groupby

from ..sql.statements import PARAMETER, Procedure

_SUBSTITUTIONS = {
    r"envoi\.clock\(\)": ":now",
    r"envoi\.": "",
    r"FOR (NO KEY UPDATE|UPDATE|SHARE)( SKIP LOCKED)?": "",  # There is only one writer at a time.
    r"::\w+": "",
    r"= ANY \((:\w+)\)": r"IN (SELECT value FROM json_each(\1))",
    r"json_array_elements": "json_each",
    r"'\\x0a'": "char(10)",
    r"AS bytea": "AS BLOB",
    r"/\* (INDEXED BY \w+|NOT INDEXED) \*/": r"\1",
}
_STEP = re.compile(
    r"\s*(?:IF (?P<condition>.*?)\sTHEN$|(?P<end>END IF);|(?P<statement>.*?);$)", re.DOTALL | re.MULTILINE
)


def translated(statement: str) -> str:
    """A shared statement in SQLite's language. The time becomes the parameter `:now`."""
    for pattern, replacement in _SUBSTITUTIONS.items():
        statement = re.sub(pattern, replacement, statement)
    return statement


def as_triggers(name: str, procedure: Procedure) -> str:
    """The statements that set a procedure up on a connection, which must have the function `verdict(row, word)`."""
    setup, steps = [], []
    for condition, group in groupby(_conditional_statements(translated(procedure.body)), key=lambda step: step[0]):
        statements = [re.sub(r"verdict := (.*)", r"SELECT verdict(:row, \1)", statement) for _, statement in group]
        if statements[0].startswith("RETURN "):
            word = statements[0].removeprefix("RETURN ")
            steps.append(f"SELECT verdict(:row, {word}), RAISE(IGNORE) WHERE {condition}")
            continue
        block = f"{name}_{len(steps)}"
        needed = list(dict.fromkeys(PARAMETER.findall(" ".join([condition, *statements]))))
        setup.append(_view(block, needed, condition, statements))
        steps.append(f"INSERT INTO {block} VALUES ({', '.join(f':{parameter}' for parameter in needed)})")
    return "".join([*setup, _view(name, ["row", "now", *procedure.parameters], ":row IS NOT NULL", steps)])


@functools.cache
def call_of(name: str, rows: int, columns: int) -> str:
    """The statement that runs a procedure. Each row starts with its number and the time, or is all NULL."""
    return f"INSERT INTO {name} VALUES " + ",".join(["(" + ",".join("?" * columns) + ")"] * rows)


def _conditional_statements(body: str) -> Iterator[tuple[str, str]]:
    """Each statement with the conditions of the blocks that it is in."""
    conditions = ["true"]
    for step in _STEP.finditer(body):
        if step["condition"]:
            conditions.append(f"({step['condition']})")
        elif step["end"]:
            conditions.pop()
        else:
            yield " AND ".join(conditions), step["statement"]


def _view(name: str, parameters: list[str], condition: str, statements: list[str]) -> str:
    columns = ", ".join(f'NULL AS "{parameter}"' for parameter in parameters)
    trigger = f"WHEN {condition} BEGIN {'; '.join(statements)}; END"
    return (
        f"CREATE TEMP VIEW {name} AS SELECT {columns};"
        f"CREATE TEMP TRIGGER {name} INSTEAD OF INSERT ON {name} " + PARAMETER.sub(r'new."\1"', trigger) + ";"
    )
