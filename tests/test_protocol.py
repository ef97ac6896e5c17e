"""Our bytes, judged by a2a-sdk's descriptors and by protobuf's own ProtoJSON parser and printer."""

import base64
import json
from datetime import UTC, datetime

import msgspec
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

import envoi
from envoi import Message, Part
from envoi._protocol.events import write_event, write_more_text
from envoi._protocol.machine import LiveTask

MESSAGES = sorted(a2a_pb2.DESCRIPTOR.message_types_by_name)

# Protobuf holds every JSON number as a double, so only those that a double can hold are compared here.
scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e300, 1e300) | st.text(max_size=5)
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
WELL_KNOWN = {
    "Value": json_values,
    "Struct": st.dictionaries(st.text(max_size=3), json_values, max_size=2),
    "Timestamp": st.datetimes(timezones=st.just(UTC)),
}
PLAIN = {
    FieldDescriptor.TYPE_STRING: st.text(max_size=5),
    FieldDescriptor.TYPE_BYTES: st.binary(max_size=7),
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_INT32: st.integers(0, 2**31 - 1),
}


def values_of(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return st.dictionaries(st.text(max_size=3), values_of(field.message_type.fields_by_name["value"]), max_size=2)
    if field.message_type:
        name = field.message_type.name
        one = WELL_KNOWN[name] if name in WELL_KNOWN else objects_of(field.message_type)
    else:
        one = st.sampled_from(getattr(envoi, field.enum_type.name)) if field.enum_type else PLAIN[field.type]
    return st.lists(one, max_size=2) if field.is_repeated else one


@st.composite
def objects_of(draw, descriptor):
    """An Envoi object, built from nothing but the official descriptor of its type."""
    kind = getattr(envoi, descriptor.name)
    required = {field.name for field in msgspec.structs.fields(kind) if field.required}
    fields = [draw(st.sampled_from(list(oneof.fields))) for oneof in descriptor.oneofs if len(oneof.fields) > 1]
    fields += [
        field
        for field in descriptor.fields
        if not (field.containing_oneof and len(field.containing_oneof.fields) > 1)
        and (field.name in required or draw(st.booleans()))
    ]
    values = {field.name: draw(values_of(field)) for field in fields}
    if "id" in required:
        values["id"] += "x"  # protobuf does not print an empty string
    return kind(**values)


@pytest.mark.parametrize("name", MESSAGES)
def test_each_type_has_the_official_fields(name):
    ours = {field.name: field.encode_name for field in msgspec.structs.fields(getattr(envoi, name))}
    assert ours == {field.name: field.json_name for field in getattr(a2a_pb2, name).DESCRIPTOR.fields}


@pytest.mark.parametrize("name", ["TaskState", "Role"])
def test_enum_members_stand_in_the_order_of_their_numbers(name):
    official = {value.number: value.name for value in a2a_pb2.DESCRIPTOR.enum_types_by_name[name].values}
    assert dict(enumerate(getattr(envoi, name))) == official


@pytest.mark.parametrize("name", MESSAGES)
@settings(max_examples=25)
@given(data=st.data())
def test_each_type_passes_through_the_official_parser_and_back(name, data):
    official = getattr(a2a_pb2, name)
    ours = data.draw(objects_of(official.DESCRIPTOR))
    parsed = json_format.Parse(ours.to_json(), official())
    for spelling in (
        {},
        {"preserving_proto_field_name": True, "use_integers_for_enums": True},
        {"always_print_fields_with_no_presence": True},
    ):
        assert type(ours).from_json(json_format.MessageToJson(parsed, **spelling)) == ours


@given(objects_of(a2a_pb2.Message.DESCRIPTOR))
def test_output_is_what_the_official_printer_writes(message):
    assert json.loads(message.to_json()) == json_format.MessageToDict(
        json_format.Parse(message.to_json(), a2a_pb2.Message())
    )


def test_a_card_keeps_its_required_fields_even_when_empty():
    card = json.loads(envoi.AgentCard(name="Café").to_json())
    empty = {"description": "", "version": "", "capabilities": {}}
    lists = dict.fromkeys(["supportedInterfaces", "defaultInputModes", "defaultOutputModes", "skills"], [])  # noqa: RUF024
    assert card == {"name": "Café", **empty, **lists}


@pytest.mark.parametrize(
    ("kind", "other", "canonical"),
    [
        (Part, {"raw": "-_8"}, {"raw": "+/8="}),
        (Part, {"text": None, "data": None, "media_type": None}, {"data": None}),
        (Part, {"data": {"snake_case": None}, "kind": "data"}, {"data": {"snake_case": None}}),
        (Message, {"task_id": "t", "taskId": "t", "role": 1.0, "parts": None}, {"taskId": "t", "role": "ROLE_USER"}),
        (envoi.GetTaskRequest, {"id": "t", "historyLength": "1e1"}, {"id": "t", "historyLength": 10}),
        (envoi.GetTaskRequest, {"id": "t", "history_length": 0.0}, {"id": "t", "historyLength": 0}),
        (
            envoi.TaskStatus,
            {"timestamp": "2026-01-01T01:00:00.000001000+01:00"},
            {"timestamp": "2026-01-01T00:00:00.000001Z"},
        ),
    ],
)
def test_other_spellings_are_read(kind, other, canonical):
    assert json.loads(kind.from_json(json.dumps(other)).to_json()) == canonical


def test_a_time_is_always_written_in_utc():
    assert envoi.TaskStatus(timestamp=datetime(2026, 1, 1)).to_json() == '{"timestamp":"2026-01-01T00:00:00Z"}'


@given(json_values, st.integers(260, 280), st.text('[]{}"\\'))
def test_depth_is_measured_exactly_whatever_strings_hold(value, levels, noise):
    def depth(each):
        inner = each.values() if isinstance(each, dict) else each
        return 1 + max(map(depth, inner), default=0) if isinstance(each, dict | list) else 0

    for level in range(levels):
        value = {noise: value} if level % 2 else [[], noise, value]
    text = json.dumps({"data": value})
    if depth(value) + 1 > 272:
        with pytest.raises(envoi.InvalidRequestError, match="nests more than 272 levels"):
            Part.from_json(text)
    else:
        assert Part.from_json(text).data == value


def test_a_part_holds_exactly_one_thing():
    for fields in {}, {"text": "a", "url": "b"}:
        with pytest.raises(ValueError, match="exactly one"):
            Part(**fields)
    with pytest.raises(TypeError, match="raw is bytes"):
        Part(raw=base64.b64encode(b"abc").decode())


def test_a_file_goes_from_a_path_to_a_path(tmp_path):
    source = tmp_path / "Café.png"
    source.write_bytes(b"\x89PNG\r\n")
    part = Part.from_path(source)
    assert (part.kind, part.filename, part.media_type) == ("raw", "Café.png", "image/png")
    assert part.save(tmp_path / "copy.png").read_bytes() == b"\x89PNG\r\n"
    assert part.save(tmp_path) == tmp_path / "Café-2.png"
    assert part.save(f"{tmp_path}/new/") == tmp_path / "new" / "Café.png"
    with pytest.raises(ValueError, match="only points to a file"):
        Part(url="https://example.com/a").save(tmp_path)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("../../outside.txt", "outside.txt"),
        ("/etc/passwd", "passwd"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        ("..", "file.pdf"),
        (".bashrc", "bashrc"),
        ("a\x00\x1b.txt", "a__.txt"),
        ("é" * 500 + ".txt", "é" * 98 + ".txt"),
    ],
)
def test_a_senders_file_name_stays_inside_the_folder(tmp_path, name, saved):
    assert Part(raw=b"x", filename=name, media_type="application/pdf").save(tmp_path) == tmp_path / saved


def test_a_named_file_is_replaced_only_on_request(tmp_path):
    file = envoi.Part(text="first").save(tmp_path / "inbox")
    with pytest.raises(FileExistsError):
        envoi.Part(text="second").save(file)
    assert envoi.Part(text="third").save(file, overwrite=True).read_text() == "third"


@given(st.text(), st.text(min_size=1))
@settings(max_examples=50)
def test_the_short_way_for_more_text_gives_the_same_event_and_task(text, artifact_id):
    def live():
        artifact = envoi.Artifact(artifact_id=artifact_id, parts=[Part(text="so far", media_type="text/markdown")])
        return LiveTask(envoi.Task(id="t", status=envoi.TaskStatus.working(), artifacts=[artifact]))

    chunk = envoi.Artifact(artifact_id=artifact_id, parts=[Part(text=text)])
    event = envoi.TaskArtifactUpdateEvent(task_id="t", context_id="c", artifact=chunk, append=True)
    short, long = live(), live()
    long.apply(event)
    assert short.add_text(artifact_id, text)
    assert (short.task, write_more_text("t", "c", artifact_id, text)) == (long.task, write_event(event))


@pytest.mark.parametrize("parts", [[], [Part(data=1)], [Part(text="noted", metadata={"a": 1})]])
def test_there_is_no_short_way_to_an_artifact_that_does_not_end_in_plain_text(parts):
    artifact = envoi.Artifact(artifact_id="a", parts=parts)
    live = LiveTask(envoi.Task(id="t", status=envoi.TaskStatus.working(), artifacts=[artifact]))
    assert [live.add_text(name, "more") for name in ("a", "another")] == [False, False]
