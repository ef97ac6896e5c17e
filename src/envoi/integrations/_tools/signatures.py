"""A Python signature for a JSON Schema, since frameworks make a tool's schema from its function."""

import inspect
import keyword
import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from ..._protocol.schema_reading import Field, fields_of, options_in
from ..._protocol.schema_writing import Schema
from .naming import SkillTool

Tool = Callable[..., Awaitable[dict[str, Any]]]

# LangChain fills or drops the first few itself. The rest, and names that begin with "model_", are Pydantic's.
_RESERVED = {"args", "kwargs", "config", "callbacks", "run_manager", "self", "cls", "copy", "dict", "json", "schema"}
_PYTHON_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def typed_function(tool: SkillTool, call: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> Tool:
    """A function with the skill's parameters, which passes `call` the arguments as the agent names them."""
    fields: dict[str, Field] = {}
    for field in sorted(fields_of(tool.schema), key=lambda each: not each.is_required):
        fields[_python_name(field.name, fields)] = field
    signature = inspect.Signature([_parameter(name, field, tool.schema) for name, field in fields.items()])

    async def function(*args: Any, **kwargs: Any) -> dict[str, Any]:
        given = signature.bind(*args, **kwargs).arguments
        # A framework fills in the defaults, and None stands for one that the schema does not give.
        chosen = {name: value for name, value in given.items() if value is not signature.parameters[name].default}
        return await call({fields[name].name: value for name, value in chosen.items()})

    described = [(name, field.schema.get("description")) for name, field in fields.items()]
    lines = [f"    {name}: {' '.join(str(text).split())}" for name, text in described if text]
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = "\n".join([tool.description, "", "Args:", *lines] if lines else [tool.description])
    function.__signature__ = signature.replace(return_annotation=dict[str, Any])  # type: ignore[attr-defined]
    function.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    function.__annotations__["return"] = dict[str, Any]
    return function


class _Published:
    """In an `Annotated`, it makes Pydantic give this schema. LangChain and Pydantic AI both ask Pydantic."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        return _without_references(self._schema)


def _parameter(name: str, field: Field, root: Schema) -> inspect.Parameter:
    kinds = {str(option.get("type")) for option in options_in(field.schema, root)}
    annotation: Any = _PYTHON_TYPES.get(kinds.pop(), Any) if len(kinds) == 1 else Any
    default = inspect.Parameter.empty if field.is_required else field.schema.get("default")
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=default,
        annotation=Annotated[annotation | None if default is None else annotation, _Published(field.schema)],
    )


def _python_name(name: str, taken: dict[str, Field]) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    name = name if name.isidentifier() and not name.startswith("model_") else f"argument_{name}"
    while keyword.iskeyword(name) or name in _RESERVED or name in taken:
        name += "_"
    return name


def _without_references(value: Any) -> Any:
    """A copy. Pydantic refuses a reference that is not its own, so a class that contains itself is cut off there."""
    if isinstance(value, list):
        return list(map(_without_references, value))
    if not isinstance(value, dict):
        return value
    return {key: _without_references(item) for key, item in value.items() if key != "$ref"}
