"""Telling a person what a question takes for an answer."""

from .._protocol.schema_reading import field_in_words, fields_of, in_words
from .._protocol.schema_writing import Schema
from .._terminal import one_line


def expectation(schema: Schema) -> list[str]:
    """The lines to show below a question. There are none if any text will do."""
    if fields := fields_of(schema):
        lines = [f"  {one_line(field_in_words(field, schema))}" for field in fields]
        return ["Answer with a JSON object that has these fields:", *lines]
    kind = in_words(schema, schema).replace("true or false", "yes or no")
    return [] if kind in ("", "text") else [one_line(f"Answer with {kind}.")]
