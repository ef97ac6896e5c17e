"""The protobuf definitions of A2A 1.0, built at import from Envoi's own types.

There is no generated code, so Envoi pins no version of protobuf. msgspec describes each type, and `_FileBuilder` turns
that into a descriptor. The descriptors live in a private pool, so that a2a-sdk's can be loaded beside them. A test
compares the two.
"""

from enum import Enum
from typing import Any

from google.protobuf import any_pb2, descriptor_pool, empty_pb2, message_factory, struct_pb2, timestamp_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from msgspec import inspect as types

from ..._protocol.protojson import Model
from ..._protocol.requests import Empty
from ..operations import OPERATIONS

PACKAGE = "lf.a2a.v1"
SERVICE = f"{PACKAGE}.A2AService"

# A field's number is its position in Envoi's type, counted from 1, except in this message.
_NUMBERS = {"ListTaskPushNotificationConfigsRequest": {"task_id": 1, "page_size": 2, "page_token": 3, "tenant": 4}}
# These messages begin with a oneof. Each entry has its name and the number of its fields.
_ONEOFS = {
    "Part": ("content", 4),
    "SendMessageResponse": ("payload", 2),
    "StreamResponse": ("payload", 4),
    "SecurityScheme": ("scheme", 5),
    "OAuthFlows": ("flow", 5),
}
_SCALARS = {
    types.StrType: FieldDescriptorProto.TYPE_STRING,
    types.BytesType: FieldDescriptorProto.TYPE_BYTES,
    types.BoolType: FieldDescriptorProto.TYPE_BOOL,
    types.IntType: FieldDescriptorProto.TYPE_INT32,
}
_WELL_KNOWN: dict[Any, str] = {types.DateTimeType: "Timestamp", types.AnyType: "Value", types.DictType: "Struct"}
_IMPORTS = [any_pb2.DESCRIPTOR, empty_pb2.DESCRIPTOR, struct_pb2.DESCRIPTOR, timestamp_pb2.DESCRIPTOR]


class PackedAny(Model):
    """Stands for google.protobuf.Any."""


# The next four have the fields of their namesakes in google/rpc/status.proto and error_details.proto.


class Status(Model):
    code: int
    message: str
    details: list[PackedAny]


class ErrorInfo(Model):
    reason: str
    domain: str
    metadata: dict[str, str]


class FieldViolation(Model):
    field: str
    description: str


class BadRequest(Model):
    field_violations: list[FieldViolation]


_IMPORTED_NAMES: dict[Any, str] = {Empty: "google.protobuf.Empty", PackedAny: "google.protobuf.Any"}


class _FileBuilder:
    """Builds the descriptor of a .proto file that defines the `roots` and every type that they use."""

    def __init__(self, package: str, roots: list[type[Model]]) -> None:
        imports = [imported.name for imported in _IMPORTS]
        self.proto = FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3", dependency=imports)
        self._full_names: dict[Any, str] = dict(_IMPORTED_NAMES)
        for root in roots:
            self._name_of(types.type_info(root))

    def _name_of(self, kind: Any) -> str:
        """Return the full name of a message or an enum, and define it if it is new."""
        if type(kind) in _WELL_KNOWN:
            return f"google.protobuf.{_WELL_KNOWN[type(kind)]}"
        name = kind.cls.__name__
        if kind.cls not in self._full_names:
            self._full_names[kind.cls] = f"{self.proto.package}.{name}"
            if issubclass(kind.cls, Enum):
                values = self.proto.enum_type.add(name=name).value
                for number, member in enumerate(kind.cls):
                    values.add(name=member.value, number=number)
            else:
                self._add_fields(self.proto.message_type.add(name=name), kind.fields)
        return self._full_names[kind.cls]

    def _add_fields(self, message: DescriptorProto, fields: tuple[types.Field, ...]) -> None:
        oneof, oneof_size = _ONEOFS.get(message.name, ("", 0))
        if oneof:
            message.oneof_decl.add(name=oneof)
        for position, source in enumerate(fields, 1):
            number = _NUMBERS.get(message.name, {}).get(source.name, position)
            field = message.field.add(name=source.name, json_name=source.encode_name, number=number)
            # The only unions are those of a type and None.
            kind = source.type.types[0] if isinstance(source.type, types.UnionType) else source.type
            self._set_type(message, field, kind)
            if position <= oneof_size:
                field.oneof_index = 0
            elif isinstance(source.type, types.UnionType) and type(kind) in _SCALARS:
                # In a descriptor, an `optional` scalar is the only member of a oneof of its own.
                field.proto3_optional = True
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{source.name}")

    def _set_type(self, message: DescriptorProto, field: FieldDescriptorProto, kind: types.Type) -> None:
        field.label = field.LABEL_OPTIONAL
        if isinstance(kind, types.ListType):
            field.label = field.LABEL_REPEATED
            kind = kind.item_type
        if isinstance(kind, types.DictType) and not isinstance(kind.value_type, types.AnyType):
            # In a descriptor, a map is a repeated message with a key and a value.
            entry = message.nested_type.add(name=field.name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            self._set_type(entry, entry.field.add(name="key", number=1), kind.key_type)
            self._set_type(entry, entry.field.add(name="value", number=2), kind.value_type)
            field.label = field.LABEL_REPEATED
            field.type = field.TYPE_MESSAGE
            field.type_name = f".{self.proto.package}.{message.name}.{entry.name}"
        elif type(kind) in _SCALARS:
            field.type = _SCALARS[type(kind)]
        else:
            field.type = field.TYPE_ENUM if isinstance(kind, types.EnumType) else field.TYPE_MESSAGE
            field.type_name = f".{self._name_of(kind)}"


def _build_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for imported in _IMPORTS:
        pool.AddSerializedFile(imported.serialized_pb)
    exchanged = [kind for operation in OPERATIONS.values() for kind in (operation.request, operation.response)]
    for file in _FileBuilder(PACKAGE, exchanged), _FileBuilder("google.rpc", [Status, ErrorInfo, BadRequest]):
        pool.AddSerializedFile(file.proto.SerializeToString())
    return pool


POOL = _build_pool()


def message_class(kind: type[Model]) -> Any:
    """Return the protobuf class for one of Envoi's types."""
    package = "google.rpc" if kind is Status else PACKAGE
    full_name = _IMPORTED_NAMES.get(kind, f"{package}.{kind.__name__}")
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))
