"""The operating systems that Envoi runs on, and the error for a feature that one of them lacks.

The classifiers in pyproject.toml name the same systems.
"""

import sys

# Python in a browser or under WASI has no listening sockets, threads or processes.
_CANNOT_SERVE = ("emscripten", "wasi")


def check_can_listen() -> None:
    """Raise OSError on a system where a server cannot listen on a port."""
    if sys.platform in _CANNOT_SERVE:
        raise OSError(f"Envoi's server runs on Linux, macOS and Windows, and cannot listen on {sys.platform}")


def require_posix(feature: str) -> None:
    """Raise OSError on Windows, for a feature that passes open sockets to other processes."""
    if sys.platform == "win32":
        raise OSError(f"{feature} runs on Linux and macOS, and not on Windows. Leave it out, or use WSL.")
