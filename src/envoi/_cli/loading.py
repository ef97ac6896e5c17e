"""Finding the agent that FILE.py:NAME names."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from .._agents.agent import Agent
from .._server.server import Server
from .._terminal import fail


def load(target: str) -> Agent | Server:
    """An error in the user's own code keeps its traceback. Any other is one line."""
    source, colon, name = target.rpartition(":")
    if not colon or target.endswith(".py"):
        source, name = target, ""
    module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Agent | Server)}
    if name in found:
        return found[name]
    candidates = [key for key, value in found.items() if isinstance(value, Server)] or list(found)
    if not name and len(candidates) == 1:
        return found[candidates[0]]
    if hasattr(module, name):
        fail(f"{target} is not an Agent or a Server. Decorate it with @envoi.agent.", 2)
    if not found:
        fail(f"{source} has no Agent or Server. Decorate a function with @envoi.agent.", 2)
    fail(f"Name one of the agents in {source}: {', '.join(f'{source}:{key}' for key in found)}", 2)


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        fail(f"There is no file {path}", 2)
    # Under its own name, so that its neighbours import this very module, unless that name is taken.
    name = path.stem if path.stem not in sys.modules and path.stem not in sys.stdlib_module_names else "envoi_agent"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    sys.path.insert(0, str(path.absolute().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the cache of bytecode, which misses an edit that keeps the size and comes within a second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    return module


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        if all(part.isidentifier() for part in name.split(".")):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    fail(f"There is no module {name!r}. Give FILE.py:NAME or package.module:NAME.", 2)
