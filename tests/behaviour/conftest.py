"""The rules of a task. Every test here runs on each binding and each store, over a real socket."""

import pytest


@pytest.fixture
def serve(start, connect, binding, store):
    async def serve(agent, **settings):
        server = await start(agent, store=store, **settings)
        client = connect(server.url, binding=binding)
        client.server = server
        return client

    return serve
