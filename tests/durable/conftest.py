"""Durable calls. What does not depend on a store or a wire runs on `envoi.testing`, under its clock."""

import pytest

import envoi
from envoi.testing import TestServer


@pytest.fixture
def served(cleanup):
    """Takes an agent, or a handler and its options."""

    async def served(handler, settings=None, **options):
        agent = handler if isinstance(handler, envoi.Agent) else envoi.agent(**options)(handler)
        return await cleanup.enter_async_context(TestServer(agent, **settings or {}))

    return served
