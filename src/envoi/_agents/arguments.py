"""From a message to the arguments of a skill. There is no I/O here.

Arguments come from three places: the fields of the last data part, then the file parts, and then the text.
"""

import itertools
from typing import Any

from .._protocol.content import Message, Part, files_in
from .._protocol.errors import invalid_fields, quoted
from .._protocol.protojson import deep_copy
from .._protocol.schema_reading import describe_schema, schema_at
from .._protocol.typed import MismatchError, field_named_in
from .parameters import Parameter, Signature

_MAX_PROBLEM_LENGTH = 200  # A problem's text may quote the caller, so it is cut to this many characters.
_MAX_UNKNOWN_REPORTED = 10


def arguments_in(message: Message, signature: Signature) -> dict[str, Any]:
    """The skill's arguments by name, without those that are left to the function's own defaults.

    It raises InvalidParamsError, which lists all that is wrong.
    """
    given = _from_data(message)
    arguments = _from_files(message, [each for each in signature.parameters if each.name not in given])
    files_taken = len(files_among(arguments))
    given |= _from_text(message, signature, given)
    problems = _unknown_arguments(given, signature)
    for parameter in signature.parameters:
        name = parameter.name
        if name in given:
            try:
                arguments[name] = _convert(given[name], parameter)
            except MismatchError as error:
                problems.append(_explain_mismatch(error, name, signature))
        elif name not in arguments and parameter.is_required:
            problems.append((name, f"is required. Expected {_expected(f'.{name}', signature) or 'any value'}"))
        elif name not in arguments and parameter.make_default is not None:
            arguments[name] = parameter.make_default()
    # Without a Context, the skill would have no way to reach the files that are left over.
    if not signature.context_name and len(files_in(message.parts)) > files_taken:
        problems.append(("message.parts", f"has more files than the {files_taken} that this skill takes"))
    if problems:
        raise invalid_fields(problems)
    return arguments


def files_among(arguments: dict[str, Any]) -> list[Part]:
    """The files that fill parameters, whether they came as parts or in the data."""
    files = []
    for value in arguments.values():
        items = value if isinstance(value, list) else [value]
        files += [item for item in items if isinstance(item, Part)]
    return files


def _unknown_arguments(given: dict[str, Any], signature: Signature) -> list[tuple[str, str]]:
    """A problem for each of the first few arguments that the skill does not take."""
    names = [each.name for each in signature.parameters]
    unknown = itertools.islice((name for name in given if name not in names), _MAX_UNKNOWN_REPORTED)
    hint = f"Expected one of: {', '.join(names)}" if names else "This skill takes none"
    return [(_printable(name), f"is an unknown argument. {hint}") for name in unknown]


def _from_data(message: Message) -> dict[str, Any]:
    """The fields of the message's last data part, if it has one."""
    for index, part in reversed(list(enumerate(message.parts))):
        if part.kind == "data":
            if not isinstance(part.data, dict):
                raise invalid_fields(
                    [(f"message.parts[{index}].data", "Expected an object with the skill's arguments")]
                )
            return dict(part.data)
    return {}


def _from_files(message: Message, parameters: list[Parameter]) -> dict[str, Any]:
    """The arguments that file parts fill. Each `Part` takes the next file, and the first `list[Part]` the rest."""
    files = list(map(deep_copy, files_in(message.parts)))
    singles = [each.name for each in parameters if each.takes_one_file]
    arguments: dict[str, Any] = dict(zip(singles, files, strict=False))
    lists = [each.name for each in parameters if each.takes_files]
    rest = files[len(singles) :]
    if lists and rest:
        arguments[lists[0]] = rest
    return arguments


def _from_text(message: Message, signature: Signature, given: dict[str, Any]) -> dict[str, str]:
    """The argument that the message's text fills: the skill's only required `str`, if the data has left that out."""
    texts = [each for each in signature.parameters if each.is_required and each.is_text]
    if len(texts) != 1 or texts[0].name in given:
        return {}
    if not any(part.kind == "text" for part in message.parts):
        return {}
    return {texts[0].name: message.text}


def _convert(value: Any, parameter: Parameter) -> Any:
    """A JSON value as the parameter's type. It raises MismatchError if that does not fit."""
    result = parameter.shape.convert(value)
    if parameter.takes_one_file or parameter.takes_files:
        parts = files_among({parameter.name: result})
        if len(files_in(parts)) < len(parts):
            raise MismatchError("Expected a file, which has a `url` or `raw`")
    return result


def _explain_mismatch(error: MismatchError, name: str, signature: Signature) -> tuple[str, str]:
    """The path of the value that does not fit, and a text that says what was expected there."""
    path = f".{name}{field_named_in(error)}"
    problem = error.problem[:_MAX_PROBLEM_LENGTH]
    is_clear = problem.startswith(("Expected", "Input should"))
    if not is_clear and (expected := _expected(path, signature)):
        problem = f"{problem}. Expected {expected}"
    return _printable(path.removeprefix(".")), problem


def _expected(path: str, signature: Signature) -> str:
    """What the skill's schema asks for at this path, in words."""
    return describe_schema(schema_at(path, signature.input_schema), signature.input_schema)


def _printable(path: str) -> str:
    """The path as an error may show it. It may hold the caller's own keys, so an odd one is quoted."""
    return path if path.isprintable() and 0 < len(path) <= _MAX_PROBLEM_LENGTH else quoted(path)
