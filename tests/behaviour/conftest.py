"""The rules of a task. Every test here runs in each version and binding and on each store, over a real socket."""

import pytest

# What a version or a binding cannot express, as in the table of docs/reference/versions.md.
_OLDER = {"listing", "chunks in webhooks"}
LACKS = {
    "0.3-JSONRPC": _OLDER,
    "0.3-HTTP+JSON": _OLDER | {"references"},
    "0.1-JSONRPC": _OLDER | {"references", "several webhooks", "bare messages", "message ids", "ids of the server's"},
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_inexpressible(item):
        needs = {feature for marker in item.iter_markers("needs") for feature in marker.args}
        return needs and needs & LACKS.get(str(item.callspec.params["dialect"]), set())

    def is_slow(item):
        """Dialects differ only in their codecs, but for 0.1's aliases. So a quick run leaves most pairs out."""
        params = item.callspec.params if hasattr(item, "callspec") else {}
        is_pair = "dialect" in params and "store" in params
        if not is_pair or params["store"] == "memory":
            return False
        is_heavy = item.get_closest_marker("heavy") is not None
        return str(params["dialect"]) != "1.0-JSONRPC" or (is_heavy and params["store"] != "sqlite")

    items[:] = [item for item in items if not is_inexpressible(item)]
    for item in filter(is_slow, items):
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def serve(start, connect, dialect, store):
    """The client has the `server`, and an `onlooker` that speaks 1.0, for what its own version cannot see.

    Its `real_id` gives the id that the server has for a task, where a 0.1 caller knows only its own.
    """

    async def serve(agent, **settings):
        server = await start(agent, store=store, grpc=dialect.binding == "GRPC", **settings)
        client = connect(server.url, **dialect.options)
        client.server = server
        client.onlooker = client if dialect.version == "1.0" else connect(server.url)

        async def real_id(task_id):
            return (await client.onlooker.get_task(task_id)).id

        client.real_id = real_id
        return client

    return serve
