"""An agent whose work is a Temporal workflow. It needs the `temporal` extra."""

from typing import Any, Unpack

from .. import _extras
from .._agents.agent import Agent, AgentOptions
from .._agents.agent import agent as _decorator

_extras.require("temporal")

from temporalio.client import Client

from ._temporal.bridge import Bridge
from ._temporal.caller import Caller, Request

__all__ = ["Caller", "Request", "agent"]


def agent(
    workflow: Any,
    *,
    client: Client | str,
    task_queue: str,
    poll_interval: float = 2.0,
    retries: int = 100,
    **card: Unpack[AgentOptions],
) -> Agent:
    """Make an Agent that runs one workflow for each task, with the id `envoi-<task id>`.

    Args:
        workflow: Its class, whose entry point is called `run`, or its name. It takes a Request, and returns text,
            JSON or None.
        client: A Temporal client, or the `host:port` of a server that needs no credentials.
        task_queue: Where its workers listen.
        poll_interval: The longest pause between two queries for its progress, in seconds.
        retries: As for an Agent. A rerun rejoins the workflow, so it repeats nothing.
        **card: As for `envoi.agent`: `name`, `description`, `skills` and so on. Without a `card`, the first two default
            to the workflow's name and the first line of its docstring.
    """
    if isinstance(workflow, str):
        name = workflow
        entry_point = workflow
        docstring = ""
    else:
        name = workflow.__name__
        entry_point = workflow.run
        docstring = workflow.__doc__ or ""
    if "card" not in card:
        first_line, _, _ = docstring.strip().partition("\n")
        card.setdefault("name", name)
        card.setdefault("description", first_line or name)
    bridge = Bridge(entry_point, client, task_queue, poll_interval)
    new_agent = _decorator(retries=retries, **card)(bridge.run)
    new_agent._cancel_hooks.append(bridge.cancel)
    return new_agent
