"""The shared statements as asyncpg takes them, and the procedures as functions in the database.

A function's name has a digest of its text. So in a rolling upgrade each release calls its own.
"""

import functools
import hashlib
import re
from typing import NamedTuple

from ..sql import statements
from ..sql.statements import PARAMETER, Procedure

# A plan is kept for the session, and must not have been made for tables that were still empty.
_FUNCTION = """
CREATE TYPE envoi.{name}_row AS ({parameters});
CREATE FUNCTION envoi.{name}(locks text[], all_rows envoi.{name}_row[]) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off {settings} AS $$
DECLARE
    given envoi.{name}_row;
    verdict text;
    verdicts text[] := ARRAY[]::text[];
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(name, 0)) FROM unnest(locks) name;
    END IF;
{body}
    RETURN verdicts;
END $$
"""
_FOR_EACH_ROW = """
    FOREACH given IN ARRAY all_rows LOOP
        verdict := NULL;
        <<body>> BEGIN
{body}
        END;
        verdicts := array_append(verdicts, verdict);
    END LOOP;
"""


class Statement(NamedTuple):
    """A statement with numbered parameters, and their names in that order."""

    text: str
    parameters: list[str]


class Function(NamedTuple):
    """A procedure's name in the database, and the statements that create it."""

    name: str
    definition: str


@functools.cache
def load() -> tuple[dict[str, Statement], dict[str, Function]]:
    """The plain statements and the procedures, by name."""
    plain, procedures = statements.load(__package__)
    return (
        {name: _numbered(text) for name, text in plain.items()},
        {name: _as_function(name, procedure) for name, procedure in procedures.items()},
    )


def _numbered(text: str) -> Statement:
    parameters = list(dict.fromkeys(PARAMETER.findall(text)))
    return Statement(PARAMETER.sub(lambda match: f"${parameters.index(match[1]) + 1}", text), parameters)


def _as_function(name: str, procedure: Procedure) -> Function:
    body = re.sub(r"RETURN ([^;]+);", r"verdict := \1; EXIT body;", PARAMETER.sub(r"given.\1", procedure.body))
    settings = ""
    if "all_rows" in body:  # It sets `verdicts` itself. PostgreSQL would plan it again for each number of rows.
        settings = "SET plan_cache_mode = force_generic_plan"
    else:
        body = _FOR_EACH_ROW.format(body=body)
    parameters = ", ".join(f"{parameter} {kind}" for parameter, kind in procedure.parameters.items())
    name += "_" + hashlib.sha256((_FUNCTION + parameters + settings + body).encode()).hexdigest()[:8]
    return Function(name, _FUNCTION.format(name=name, parameters=parameters, settings=settings, body=body))
