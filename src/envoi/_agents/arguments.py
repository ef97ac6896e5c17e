"""From a message to the arguments of a skill. There is no I/O here."""

import itertools
from typing import Any

from .._protocol.content import Message, Part, files_in
from .._protocol.errors import invalid_fields, quoted
from .._protocol.protojson import copied
from .._protocol.schema_reading import in_words, schema_at
from .._protocol.typed import MismatchError, field_named_in
from .parameters import Parameter, Signature

_LONGEST_PROBLEM = 200  # It may quote the caller.
_MOST_UNKNOWN = 10


def arguments_in(message: Message, signature: Signature) -> dict[str, Any]:
    """By name, without those that are left to their defaults. It raises InvalidParamsError, with all that is wrong."""
    given = _data_in(message)
    arguments = _from_files(message, [each for each in signature.parameters if each.name not in given])
    files_taken = len(files_among(arguments))
    given |= _from_text(message, signature, given)
    names = [each.name for each in signature.parameters]
    unknown = itertools.islice((name for name in given if name not in names), _MOST_UNKNOWN)
    takes = f"Expected one of: {', '.join(names)}" if names else "This skill takes none"
    problems = [(_shown(name), f"is an unknown argument. {takes}") for name in unknown]
    for parameter in signature.parameters:
        name = parameter.name
        if name in given:
            try:
                arguments[name] = _read(given[name], parameter)
            except MismatchError as error:
                problems.append(_explained(error, name, signature))
        elif name not in arguments and parameter.is_required:
            problems.append((name, f"is required. Expected {_expected(f'.{name}', signature) or 'any value'}"))
        elif name not in arguments and parameter.make_default is not None:
            arguments[name] = parameter.make_default()
    if not signature.context_name and len(files_in(message.parts)) > files_taken:  # The rest could not be reached.
        problems.append(("message.parts", f"has more files than the {files_taken} that this skill takes"))
    if problems:
        raise invalid_fields(problems)
    return arguments


def files_among(arguments: dict[str, Any]) -> list[Part]:
    """The files that fill parameters, whether they came as parts or in the data."""
    values = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    return [each for each in values if isinstance(each, Part)]


def _data_in(message: Message) -> dict[str, Any]:
    for at, part in reversed(list(enumerate(message.parts))):
        if part.kind == "data":
            if not isinstance(part.data, dict):
                raise invalid_fields([(f"message.parts[{at}].data", "Expected an object with the skill's arguments")])
            return dict(part.data)
    return {}


def _from_files(message: Message, parameters: list[Parameter]) -> dict[str, Any]:
    """Each parameter for one file takes the next, and the first for a list takes the rest."""
    files = list(map(copied, files_in(message.parts)))
    singles = [each.name for each in parameters if each.takes_one_file]
    arguments: dict[str, Any] = dict(zip(singles, files, strict=False))
    several = next((each.name for each in parameters if each.takes_files), None)
    if several is not None and (rest := files[len(singles) :]):
        arguments[several] = rest
    return arguments


def _from_text(message: Message, signature: Signature, given: dict[str, Any]) -> dict[str, str]:
    """Text is for a skill's only required `str`, if it has no other."""
    texts = [each for each in signature.parameters if each.is_required and each.is_text]
    if len(texts) != 1 or texts[0].name in given or not any(part.kind == "text" for part in message.parts):
        return {}
    return {texts[0].name: message.text}


def _read(value: Any, parameter: Parameter) -> Any:
    result = parameter.shape.convert(value)
    if parameter.takes_one_file or parameter.takes_files:
        parts = files_among({parameter.name: result})
        if len(files_in(parts)) < len(parts):
            raise MismatchError("Expected a file, which has a `url` or `raw`")
    return result


def _explained(error: MismatchError, name: str, signature: Signature) -> tuple[str, str]:
    path, problem = f".{name}{field_named_in(error)}", error.problem[:_LONGEST_PROBLEM]
    is_clear = problem.startswith(("Expected", "Input should"))
    if not is_clear and (expected := _expected(path, signature)):
        problem = f"{problem}. Expected {expected}"
    return _shown(path.removeprefix(".")), problem


def _expected(path: str, signature: Signature) -> str:
    return in_words(schema_at(path, signature.input_schema), signature.input_schema)


def _shown(path: str) -> str:
    """A path may hold the caller's own keys."""
    return path if path.isprintable() and 0 < len(path) <= _LONGEST_PROBLEM else quoted(path)
