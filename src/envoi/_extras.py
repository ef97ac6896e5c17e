"""Optional dependencies."""

from importlib.util import find_spec

_MODULES = {
    "a2a-sdk": ("a2a.helpers",),  # which 0.3 lacks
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
    try:
        return all(map(find_spec, _MODULES[extra]))
    except ModuleNotFoundError:  # the parent package is missing too
        return False


def require(extra: str) -> None:
    if not installed(extra):
        raise ImportError(f"This needs Envoi's {extra} extra. Install Envoi with [{extra}] after its name or path.")
