"""The protobuf definitions, made from Envoi's own types, in a private pool so that a2a-sdk's can load beside them."""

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

# Envoi's types list their fields in the order of the specification's numbers, from 1, but for this one.
_NUMBERS = {"ListTaskPushNotificationConfigsRequest": {"task_id": 1, "page_size": 2, "page_token": 3, "tenant": 4}}
# Each oneof's name, and how many of its message's first fields it holds.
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


# From google/rpc/status.proto and error_details.proto.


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


_FOREIGN: dict[Any, str] = {Empty: "google.protobuf.Empty", PackedAny: "google.protobuf.Any"}


class _File:
    def __init__(self, package: str, roots: list[type[Model]]) -> None:
        imports = [each.name for each in _IMPORTS]
        self.proto = FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3", dependency=imports)
        self._known: dict[Any, str] = dict(_FOREIGN)
        for root in roots:
            self._name_of(types.type_info(root))

    def _name_of(self, kind: Any) -> str:
        """The full name of a message or an enum, which is defined on first sight."""
        if type(kind) in _WELL_KNOWN:
            return f"google.protobuf.{_WELL_KNOWN[type(kind)]}"
        name = kind.cls.__name__
        if kind.cls not in self._known:
            self._known[kind.cls] = f"{self.proto.package}.{name}"
            if issubclass(kind.cls, Enum):
                values = self.proto.enum_type.add(name=name).value
                for number, member in enumerate(kind.cls):
                    values.add(name=member.value, number=number)
            else:
                self._define(self.proto.message_type.add(name=name), kind.fields)
        return self._known[kind.cls]

    def _define(self, message: DescriptorProto, fields: tuple[types.Field, ...]) -> None:
        oneof, members = _ONEOFS.get(message.name, ("", 0))
        if oneof:
            message.oneof_decl.add(name=oneof)
        for position, source in enumerate(fields, 1):
            number = _NUMBERS.get(message.name, {}).get(source.name, position)
            field = message.field.add(name=source.name, json_name=source.encode_name, number=number)
            kind = source.type.types[0] if isinstance(source.type, types.UnionType) else source.type
            self._set_type(message, field, kind)
            if position <= members:
                field.oneof_index = 0
            elif kind is not source.type and type(kind) in _SCALARS:
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{source.name}")

    def _set_type(self, message: DescriptorProto, field: FieldDescriptorProto, kind: types.Type) -> None:
        field.label = field.LABEL_OPTIONAL
        if isinstance(kind, types.ListType):
            field.label, kind = field.LABEL_REPEATED, kind.item_type
        if isinstance(kind, types.DictType) and not isinstance(kind.value_type, types.AnyType):
            entry = message.nested_type.add(name=field.name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            self._set_type(entry, entry.field.add(name="key", number=1), kind.key_type)
            self._set_type(entry, entry.field.add(name="value", number=2), kind.value_type)
            field.label, field.type = field.LABEL_REPEATED, field.TYPE_MESSAGE
            field.type_name = f".{self.proto.package}.{message.name}.{entry.name}"
        elif type(kind) in _SCALARS:
            field.type = _SCALARS[type(kind)]
        else:
            field.type = field.TYPE_ENUM if isinstance(kind, types.EnumType) else field.TYPE_MESSAGE
            field.type_name = f".{self._name_of(kind)}"


def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for imported in _IMPORTS:
        pool.AddSerializedFile(imported.serialized_pb)
    exchanged = [kind for operation in OPERATIONS.values() for kind in (operation.request, operation.response)]
    for file in _File(PACKAGE, exchanged), _File("google.rpc", [Status, ErrorInfo, BadRequest]):
        pool.AddSerializedFile(file.proto.SerializeToString())
    return pool


POOL = _pool()


def message_class(kind: type[Model]) -> Any:
    package = "google.rpc" if kind is Status else PACKAGE
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(_FOREIGN.get(kind, f"{package}.{kind.__name__}")))
