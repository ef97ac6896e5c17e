"""A Python signature for a JSON Schema, since frameworks make a tool's schema from its function."""

import inspect
import keyword
import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from ..._protocol.schema_reading import Field, fields_of, schema_options
from ..._protocol.schema_writing import Schema
from .naming import SkillTool

Tool = Callable[..., Awaitable[dict[str, Any]]]

# LangChain fills or drops the first few itself. The rest, and names that begin with "model_", are Pydantic's.
_RESERVED = {"args", "kwargs", "config", "callbacks", "run_manager", "self", "cls", "copy", "dict", "json", "schema"}
_PYTHON_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def typed_function(tool: SkillTool, call: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> Tool:
    """A function with the skill's parameters, which passes `call` the arguments as the agent names them."""
    fields: dict[str, Field] = {}
    required_first = sorted(fields_of(tool.schema), key=lambda field: not field.is_required)
    for field in required_first:
        fields[_python_name(field.name, fields)] = field
    signature = inspect.Signature([_parameter(name, field, tool.schema) for name, field in fields.items()])

    async def function(*args: Any, **kwargs: Any) -> dict[str, Any]:
        arguments = {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            # Defaults are not sent: a framework fills them in, and None stands for one that the schema does not give.
            if value is not signature.parameters[name].default:
                arguments[fields[name].name] = value
        return await call(arguments)

    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = _docstring(tool.description, fields)
    function.__signature__ = signature.replace(return_annotation=dict[str, Any])  # type: ignore[attr-defined]
    function.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    function.__annotations__["return"] = dict[str, Any]
    return function


class _FixedSchema:
    """In an `Annotated`, it makes Pydantic report this schema. LangChain and Pydantic AI both ask Pydantic."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        return _without_references(self._schema)


def _docstring(description: str, fields: dict[str, Field]) -> str:
    """A docstring in Google's style, from which frameworks take the description of each parameter."""
    lines = []
    for name, field in fields.items():
        if text := field.schema.get("description"):
            lines.append(f"    {name}: {' '.join(str(text).split())}")
    if not lines:
        return description
    return "\n".join([description, "", "Args:", *lines])


def _parameter(name: str, field: Field, root: Schema) -> inspect.Parameter:
    annotation = _python_type(field.schema, root)
    default = inspect.Parameter.empty if field.is_required else field.schema.get("default")
    if default is None:
        annotation = annotation | None
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=default,
        annotation=Annotated[annotation, _FixedSchema(field.schema)],
    )


def _python_type(schema: Schema, root: Schema) -> Any:
    """The plain type of a schema's values, or Any if they may have several."""
    json_types = {str(option.get("type")) for option in schema_options(schema, root)}
    if len(json_types) != 1:
        return Any
    return _PYTHON_TYPES.get(json_types.pop(), Any)


def _python_name(name: str, taken: dict[str, Field]) -> str:
    """A parameter's name that Python and the frameworks allow, and that is not taken."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    if not name.isidentifier() or name.startswith("model_"):
        name = f"argument_{name}"
    while keyword.iskeyword(name) or name in _RESERVED or name in taken:
        name += "_"
    return name


def _without_references(value: Any) -> Any:
    """A copy of a schema without its references, since Pydantic refuses one that is not its own.

    So the schema of a class that contains itself is cut off there.
    """
    if isinstance(value, list):
        return list(map(_without_references, value))
    if not isinstance(value, dict):
        return value
    return {key: _without_references(item) for key, item in value.items() if key != "$ref"}
