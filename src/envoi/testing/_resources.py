"""Fakes in place of an agent's resources."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from .._agents.agent import Agent

T = TypeVar("T")


@contextlib.contextmanager
def replace_resources(agent: Agent, resources: T) -> Iterator[T]:
    """In this `with` block, a server that starts for the agent skips its lifespan and has these as `ctx.resources`."""
    lifespan, agent._lifespan = agent._lifespan, lambda: contextlib.nullcontext(resources)
    try:
        yield resources
    finally:
        agent._lifespan = lifespan
