"""From a schema to a form, and from what was typed to a value, which need no I/O."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoi._console import forms

TEXT, WHOLE, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def filled(schema, **texts):
    typed = {json.dumps(name.split("__"), separators=(",", ":")): text for name, text in texts.items()}
    return forms.arguments_from(schema, typed).data


@pytest.mark.parametrize(
    ("schema", "kind", "text", "value"),
    [
        (TEXT, "text", " 007 ", " 007 "),
        ({"anyOf": [TEXT, NULL]}, "text", "null", "null"),
        (WHOLE, "number", " 9007199254740993 ", 9007199254740993),
        (WHOLE, "number", "many", "many"),
        ({"format": "decimal", "anyOf": [TEXT, {"type": "number"}]}, "number", "12.50", "12.50"),
        ({"type": "boolean"}, "choice", "no", False),
        ({"enum": [1, "two"]}, "choice", "1", 1),
        ({"type": "array", "items": WHOLE}, "lines", "1\r\n\r\n2\n", [1, 2]),
        ({"type": "array", "items": record(a=WHOLE)}, "json", '[{"a": 1}]', [{"a": 1}]),
        ({"anyOf": [TEXT, WHOLE]}, "json", "5", 5),
        ({}, "json", "plain words", "plain words"),
    ],
)
def test_a_field_reads_its_text_as_its_schema_says(schema, kind, text, value):
    assert [each.kind for each in forms.for_skill(record(x=schema)).fields] == [kind]
    assert filled(record(x=schema), x=text) == {"x": value}


def test_what_is_left_empty_is_left_out_unless_it_is_required_and_may_be_empty():
    tags, place = {"type": "array", "items": TEXT}, record(["city"], city=TEXT)
    schema = record(["a", "b", "c"], a={"anyOf": [TEXT, NULL]}, b=tags, c=record(d=TEXT), e=place, f=WHOLE)
    assert filled(schema) == {"a": None, "b": [], "c": {}}
    assert filled(schema, e__city="Oslo")["e"] == {"city": "Oslo"}
    assert not forms.for_skill(schema).fields[3].fields[0].is_required


def test_a_question_for_text_or_for_anything_has_no_form():
    assert forms.for_question(TEXT) is forms.for_question({}) is None


keywords = st.sampled_from(
    ["type", "properties", "items", "anyOf", "$ref", "$defs", "enum", "required", "default", "a"]
)
leaves = st.sampled_from([None, 1, True, "object", "string", "array", "#/$defs/a", "a"])
odd_schemas = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keywords, inner), max_leaves=6
)


@given(st.dictionaries(keywords, odd_schemas))
def test_any_schema_of_another_agent_gives_a_form(schema):
    form = forms.for_skill(schema)
    assert forms.answer_from(schema, {form.key: "1"}).kind in ("text", "data")


def test_a_schema_that_contains_itself_many_times_gives_a_form_of_bounded_size():
    node = record(**{f"n{number}": {"$ref": "#/$defs/node"} for number in range(50)})

    def size_of(field):
        return 1 + sum(map(size_of, field.fields))

    assert size_of(forms.for_skill(node | {"$defs": {"node": node}})) <= 3000


def test_an_empty_answer_to_a_question_for_a_list_is_an_empty_list():
    assert forms.answer_from({"type": "array", "items": TEXT}, {}).data == []
