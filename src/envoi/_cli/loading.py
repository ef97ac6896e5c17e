"""Loading the agent that `FILE.py:NAME` or `package.module:NAME` names."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from .._agents.agent import Agent
from .._server.server import Server
from .._terminal import fail
from .output import ExitCode


def load_agent(target: str) -> Agent | Server:
    """Return the Agent or Server that the target names, or exit.

    The name may be left out if the module has just one Server or, with no Server, just one Agent. An error in the
    user's own code keeps its traceback, and any other is reported in one line.
    """
    source, name = _split_target(target)
    module = _run_file(Path(source)) if source.endswith(".py") else _import_module(source)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Agent | Server)}
    if name in found:
        return found[name]
    server_names = [key for key, value in found.items() if isinstance(value, Server)]
    candidates = server_names or list(found)
    if not name and len(candidates) == 1:
        return found[candidates[0]]
    if hasattr(module, name):
        _fail(f"{target} is not an Agent or a Server. Decorate it with @envoi.agent.")
    if not found:
        _fail(f"{source} has no Agent or Server. Decorate a function with @envoi.agent.")
    choices = ", ".join(f"{source}:{key}" for key in found)
    _fail(f"Name one of the agents in {source}: {choices}")


def _split_target(target: str) -> tuple[str, str]:
    """The file or module, and the name, which may be empty. A path may have a colon of its own."""
    source, colon, name = target.rpartition(":")
    if not colon or target.endswith(".py"):
        return target, ""
    return source, name


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        _fail(f"There is no file {path}")
    # The module gets the file's own name if that is free, so that its neighbours import this very module.
    is_name_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = "envoi_agent" if is_name_taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    sys.path.insert(0, str(path.absolute().parent))
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    # The cache of bytecode is bypassed, since it misses an edit that keeps the size and comes within a second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        if all(part.isidentifier() for part in name.split(".")):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        is_module_or_its_package = f"{name}.".startswith(f"{error.name}.")
        if not is_module_or_its_package:
            raise  # One of the module's own imports has failed.
    _fail(f"There is no module {name!r}. Give FILE.py:NAME or package.module:NAME.")


def _fail(message: str) -> NoReturn:
    fail(message, ExitCode.USAGE)
