"""Checking for the optional dependencies that each of Envoi's extras installs."""

from importlib.util import find_spec

# The modules whose presence shows that an extra is installed.
_MODULES = {
    "a2a-sdk": ("a2a.helpers",),  # Version 0.3 of that SDK lacks this module.
    "auth": ("joserfc", "rfc8785"),
    "files": ("obstore",),
    "grpc": ("grpc", "google.protobuf"),
    "langgraph": ("langgraph",),
    "mcp": ("mcp.server.mcpserver",),
    "oxygent": ("oxygent",),
    "postgres": ("asyncpg",),
    "prometheus": ("opentelemetry.exporter.prometheus",),
    "pydantic-ai": ("pydantic_ai",),
    "temporal": ("temporalio",),
}


def installed(extra: str) -> bool:
    """Whether the modules of the extra can be found."""
    try:
        return all(map(find_spec, _MODULES[extra]))
    except ModuleNotFoundError:  # `find_spec` raises if a module's parent package is missing too.
        return False


def require(extra: str) -> None:
    """Raise an ImportError that says how to install the extra, unless it is installed."""
    if not installed(extra):
        raise ImportError(f"This needs Envoi's {extra} extra. Install Envoi with [{extra}] after its name or path.")
