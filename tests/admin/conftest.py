"""What operators do. Most tests use `server.admin`, and those of `Admin` itself and of the command say so."""

import os

import pytest
from bank import TOKENS, Bank
from processes import ENVOI, Process
from support import ROOT, DictStore

import envoi


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def own():
    return DictStore()


@pytest.fixture
def serve(start, connect, bank):
    """A server with two callers, and a client for the first of them."""

    async def serve(store="memory:", agent=None, **settings):
        settings = {"auth": envoi.auth.Bearer(TOKENS), "allow_webhooks_to": ["127.0.0.1"], **settings}
        server = await start(agent or bank.agent, store=store, **settings)
        return server, connect(server.url, token="token-of-ada")

    return serve


@pytest.fixture
def open_bank(cleanup, tmp_path):
    """Runs the bank through `envoi serve`, in the test's folder."""

    def open_bank(*options):
        command = [*ENVOI, "serve", f"{ROOT}/tests/admin/bank.py:server", "--port", 0, *options]
        process = Process(command, cwd=tmp_path, env=os.environ | {"BANK_IS_SERVED": "1"})
        cleanup.callback(process.kill)
        return process

    return open_bank


@pytest.fixture
def visit(cleanup):
    """An Admin of its own, for the length of the test."""
    return lambda store, **options: cleanup.enter_async_context(envoi.Admin(store, **options))
