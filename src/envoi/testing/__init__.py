"""Testing an agent that waits, in milliseconds: a server with a clock of its own, and a check of its replays."""

from ._replays import check_replays
from ._server import TestServer, replace_resources

__all__ = ["TestServer", "check_replays", "replace_resources"]
