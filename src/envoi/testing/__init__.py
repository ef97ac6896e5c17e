"""Testing an agent that waits, in milliseconds: a server with a clock of its own, and a check of its replays."""

from ._check import check_replays
from ._resources import replace_resources
from ._server import TestServer

__all__ = ["TestServer", "check_replays", "replace_resources"]
