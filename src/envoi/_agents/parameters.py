"""Reading a skill's function: what it takes and what it gives. There is no I/O here.

`Signature` does that once, when the skill is declared. It gives the JSON Schemas for the card, and the `Parameter`s
with which `arguments.py` reads each message.
"""

import collections.abc as abc
import dataclasses
import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from .._protocol.annotations import description_in, resolve_annotation, signature_of, union_members
from .._protocol.content import Part
from .._protocol.protojson import Model
from .._protocol.schema_writing import Schema, SchemaWriter, default_of
from .._protocol.typed import Shape
from .context import Context

_ITERATORS = {abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator}
# A docstring's "Args:" section, and one entry of it with the lines that continue it.
_ARGS = re.compile(r"^(?:Args|Arguments):\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?: *(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parameter:
    """A parameter of a skill that a caller fills."""

    name: str
    shape: Shape  # It converts a JSON value to the parameter's type.
    schema: Schema
    is_required: bool
    is_text: bool  # Its type is `str`, so the message's text may fill it.
    takes_one_file: bool  # Its type is `Part`.
    takes_files: bool  # Its type is `list[Part]`.
    make_default: Callable[[], Any] | None  # It gives a default that the function would not apply itself.


class Signature:
    """What a skill's function takes and gives. It raises TypeError, naming the parameter, if that has no schema.

    Attributes:
        python: The signature as `inspect` has it.
        docstring: The function's docstring, or the empty string.
        context_name: The name of the parameter that takes the Context, or the empty string.
        parameters: All the other parameters.
        input_schema: The JSON Schema of an object that has those.
        output_schema: The JSON Schema of the data that the function gives, or None if it gives none.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = _unwrapped(function)
        self._name = getattr(self._function, "__name__", type(function).__name__)
        self._locals = _enclosing_locals(self._function)
        self.docstring = inspect.getdoc(self._function) or ""
        self._descriptions = _descriptions_in(self.docstring)
        self.python = signature_of(function)
        self.context_name = self._find_context()
        writer = SchemaWriter()
        given = [each for name, each in self.python.parameters.items() if name != self.context_name]
        self.parameters = [self._describe(each, writer) for each in given]
        self.input_schema = writer.finish(
            {
                "type": "object",
                "properties": {each.name: each.schema for each in self.parameters},
                "required": [each.name for each in self.parameters if each.is_required],
                "additionalProperties": False,
            }
        )
        self.output_schema = self._output_schema()
        del self._locals  # A skill must not keep another function's local variables alive.

    def _find_context(self) -> str:
        """The name of the parameter that takes the Context, or the empty string."""
        for parameter in self.python.parameters.values():
            if self._is_context(parameter):
                return parameter.name
        return ""

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return parameter.name == "ctx"
        try:
            return Context in union_members(self._resolved(parameter.annotation))
        except Exception:  # It may have been imported only for the type checker.
            written = getattr(parameter.annotation, "__forward_arg__", str(parameter.annotation))
            return written.rpartition(".")[2] == "Context"

    def _describe(self, parameter: inspect.Parameter, writer: SchemaWriter) -> Parameter:
        """The parameter's type, schema and default."""
        refusal = f"The parameter {parameter.name!r} of the skill {self._name} cannot be described"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{refusal}: it takes any number of arguments. Use a list or a dict.")
        if parameter.annotation is parameter.empty:
            raise TypeError(f"{refusal}: it has no annotation. Give it a type, or else typing.Any.")
        try:
            annotation, default, make_default = _unpack_field(self._resolved(parameter.annotation), parameter.default)
            shape = Shape(annotation)
            schema = writer.write(annotation)
        except Exception as error:  # Resolving an annotation may raise anything, and so may Pydantic.
            raise TypeError(f"{refusal}: {_first_line(error)}") from None
        if description := self._descriptions.get(parameter.name):
            schema = schema | {"description": description_in(annotation) or description}
        options = [each for each in union_members(annotation) if each is not types.NoneType]
        return Parameter(
            name=parameter.name,
            shape=shape,
            schema=schema | default_of(msgspec.NODEFAULT if default is parameter.empty else default),
            is_required=default is parameter.empty and make_default is None,
            is_text=options == [str],
            takes_one_file=options == [Part],
            takes_files=len(options) == 1 and _is_list_of_parts(options[0]),
            make_default=make_default,
        )

    def _output_schema(self) -> Schema | None:
        """The schema of the data that the function returns or yields. Text, files and statuses need none."""
        if self.python.return_annotation is self.python.empty:
            return None
        try:
            annotation = self._resolved(self.python.return_annotation)
            if typing.get_origin(annotation) in _ITERATORS:
                annotation = next(iter(typing.get_args(annotation)), Any)
            writer = SchemaWriter("serialization")
            schemas = [writer.write(each) for each in union_members(annotation) if _is_data(each)]
        except Exception as error:
            raise TypeError(
                f"The return type of the skill {self._name} cannot be described: {_first_line(error)}"
            ) from None
        if not schemas:
            return None
        return writer.finish(schemas[0] if len(schemas) == 1 else {"anyOf": schemas})

    def _resolved(self, annotation: Any) -> Any:
        """The type that an annotation stands for. Each is resolved alone, so that an error can name its parameter."""
        return resolve_annotation(annotation, self._function, self._locals)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the annotations and the docstring, inside any decorator, partial or callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _unwrapped(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def _enclosing_locals(function: Callable[..., Any]) -> dict[str, Any]:
    """The local variables of the function that is defining this one. An annotation in quotes may name its classes."""
    code = getattr(function, "__code__", function)
    frame = inspect.currentframe()
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):  # A `def` is a constant of the code around it.
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _unpack_field(annotation: Any, default: Any) -> tuple[Any, Any, Callable[[], Any] | None]:
    """A parameter's type, the default to publish, and its `Parameter.make_default`.

    These differ from what is written only with Pydantic's `Field`, which may hold constraints and a default.
    """
    if _is_pydantic_field(default):  # FastAPI's users write `count: int = Field(1, ge=1)`.
        field = default
        default = inspect.Parameter.empty
        annotation = Annotated[annotation, *field.metadata, field.description]
    else:
        field = next(filter(_is_pydantic_field, getattr(annotation, "__metadata__", ())), None)
    if field is None or field.is_required() or default is not inspect.Parameter.empty:
        return annotation, default, None
    published = inspect.Parameter.empty if field.default_factory else field.default
    return annotation, published, functools.partial(field.get_default, call_default_factory=True)


def _is_pydantic_field(value: object) -> bool:
    """Whether it is what Pydantic's `Field` returns. It goes by the name, since Pydantic may not be installed."""
    return type(value).__name__ == "FieldInfo"


def _descriptions_in(docstring: str) -> dict[str, str]:
    """The descriptions in a docstring's "Args:" section, by parameter."""
    section = _ARGS.search(docstring)
    if section is None:
        return {}
    return {name: " ".join(text.split()) for _indent, name, text in _ENTRY.findall(section[1])}


def _is_list_of_parts(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (list, abc.Sequence) and typing.get_args(annotation) == (Part,)


def _is_data(annotation: Any) -> bool:
    """Whether a value of this type is known to become a data part, and not text, a file or a protocol object."""
    origin = typing.get_origin(annotation)
    if origin in (list, tuple, abc.Sequence):
        items = [option for each in typing.get_args(annotation) for option in union_members(each)]
        return not any(isinstance(each, type) and issubclass(each, Model | os.PathLike) for each in items)
    if origin is typing.Literal:
        return not all(isinstance(each, str) for each in typing.get_args(annotation))
    if annotation in (Any, object, typing.NoReturn, typing.Never, *_ITERATORS):
        return False
    kind = origin or annotation
    return not (isinstance(kind, type) and issubclass(kind, str | Model | os.PathLike | types.NoneType))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
