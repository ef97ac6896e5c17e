"""What the parts of one engine have in common."""

from typing import Any

from msgspec import Struct

from .._agents.agent import Agent
from .._stores.base import Store
from .._telemetry import Telemetry
from .feeds import Feeds
from .files.fetching import Fetcher
from .files.library import Library
from .journal import Journal
from .resources import Resources
from .settings import Settings
from .supervisor import Supervisor


class Services(Struct, frozen=True):
    """The parts of an engine that the others need. `Engine` makes it."""

    agent: Agent
    settings: Settings
    store: Store
    resources: Resources
    journal: Journal
    feeds: Feeds
    supervisor: Supervisor
    library: Library | None  # Only with `files`.
    fetcher: Fetcher
    telemetry: Telemetry | None
    children: Any  # The server layer's `Children`, which the client layer asks for the agents that a handler calls.
