"""Reading a skill's function: what it takes and what it gives. There is no I/O here."""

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

from .._protocol.annotations import description_in, options_of, resolved, signature_of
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
    """One that a caller fills."""

    name: str
    shape: Shape
    schema: Schema
    is_required: bool
    is_text: bool
    takes_one_file: bool
    takes_files: bool
    make_default: Callable[[], Any] | None  # For a default that the function would not apply itself.


class Signature:
    """It raises TypeError, naming the parameter, if a function cannot be described."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = _innermost(function)
        self._name = getattr(self._function, "__name__", type(function).__name__)
        self._locals = _locals_around(self._function)
        self.docstring = inspect.getdoc(self._function) or ""
        self._descriptions = _descriptions_in(self.docstring)
        self.python = signature_of(function)
        self.context_name = next((name for name, each in self.python.parameters.items() if self._is_context(each)), "")
        writer = SchemaWriter()
        given = [each for name, each in self.python.parameters.items() if name != self.context_name]
        self.parameters = [self._described(each, writer) for each in given]
        self.input_schema = writer.finish(
            {
                "type": "object",
                "properties": {each.name: each.schema for each in self.parameters},
                "required": [each.name for each in self.parameters if each.is_required],
                "additionalProperties": False,
            }
        )
        self.output_schema = self._output_schema()
        del self._locals  # They are not ours to keep alive.

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return parameter.name == "ctx"
        try:
            return Context in options_of(self._resolved(parameter.annotation))
        except Exception:  # It may have been imported only for the type checker.
            written = getattr(parameter.annotation, "__forward_arg__", str(parameter.annotation))
            return written.rpartition(".")[2] == "Context"

    def _described(self, parameter: inspect.Parameter, writer: SchemaWriter) -> Parameter:
        refusal = f"The parameter {parameter.name!r} of the skill {self._name} cannot be described"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{refusal}: it takes any number of arguments. Use a list or a dict.")
        if parameter.annotation is parameter.empty:
            raise TypeError(f"{refusal}: it has no annotation. Give it a type, or else typing.Any.")
        try:
            annotation, default, make_default = _with_default(self._resolved(parameter.annotation), parameter.default)
            shape, schema = Shape(annotation), writer.write(annotation)
        except Exception as error:  # Resolving an annotation may raise anything, and so may Pydantic.
            raise TypeError(f"{refusal}: {_first_line(error)}") from None
        if description := self._descriptions.get(parameter.name):
            schema = schema | {"description": description_in(annotation) or description}
        options = [each for each in options_of(annotation) if each is not types.NoneType]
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
        """Of the data that it returns or yields. Text, files and statuses need none."""
        if self.python.return_annotation is self.python.empty:
            return None
        try:
            annotation = self._resolved(self.python.return_annotation)
            if typing.get_origin(annotation) in _ITERATORS:
                annotation = next(iter(typing.get_args(annotation)), Any)
            writer = SchemaWriter("serialization")
            schemas = [writer.write(each) for each in options_of(annotation) if _is_data(each)]
        except Exception as error:
            raise TypeError(
                f"The return type of the skill {self._name} cannot be described: {_first_line(error)}"
            ) from None
        return writer.finish(schemas[0] if len(schemas) == 1 else {"anyOf": schemas}) if schemas else None

    def _resolved(self, annotation: Any) -> Any:
        """One at a time, so that an error can name its parameter."""
        return resolved(annotation, self._function, self._locals)


def _innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the annotations and the docstring."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _innermost(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def _locals_around(function: Callable[..., Any]) -> dict[str, Any]:
    """Of the function that is defining this one, whose own classes an annotation in quotes may name."""
    frame = inspect.currentframe()
    while frame is not None and not any(
        each is getattr(function, "__code__", function) for each in frame.f_code.co_consts
    ):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _with_default(annotation: Any, default: Any) -> tuple[Any, Any, Callable[[], Any] | None]:
    """The type, the default to publish and `Parameter.make_default`. Pydantic's `Field` may hold a default too."""
    if _is_field(default):  # FastAPI's users write `count: int = Field(1, ge=1)`.
        field, default = default, inspect.Parameter.empty
        annotation = Annotated[annotation, *field.metadata, field.description]
    else:
        field = next(filter(_is_field, getattr(annotation, "__metadata__", ())), None)
    if field is None or field.is_required() or default is not inspect.Parameter.empty:
        return annotation, default, None
    published = inspect.Parameter.empty if field.default_factory else field.default
    return annotation, published, functools.partial(field.get_default, call_default_factory=True)


def _is_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo"


def _descriptions_in(docstring: str) -> dict[str, str]:
    section = _ARGS.search(docstring)
    return {name: " ".join(text.split()) for _, name, text in _ENTRY.findall(section[1] if section else "")}


def _is_list_of_parts(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (list, abc.Sequence) and typing.get_args(annotation) == (Part,)


def _is_data(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (list, tuple, abc.Sequence):
        items = [option for each in typing.get_args(annotation) for option in options_of(each)]
        return not any(isinstance(each, type) and issubclass(each, Model | os.PathLike) for each in items)
    if origin is typing.Literal:
        return not all(isinstance(each, str) for each in typing.get_args(annotation))
    if annotation in (Any, object, typing.NoReturn, typing.Never, *_ITERATORS):
        return False
    kind = origin or annotation
    return not (isinstance(kind, type) and issubclass(kind, str | Model | os.PathLike | types.NoneType))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
