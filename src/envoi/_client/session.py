"""What all the calls of one client share."""

from typing import NamedTuple

from .._server.tls import TLS
from .connection import Connection
from .interceptors import Interceptors
from .origins import Trust


class Session(NamedTuple):
    """A client's connections, and its settings for reaching any interface.

    Attributes:
        connection: The HTTP client, with the user's auth.
        interceptors: What every request passes on its way out.
        trust: The origins that may be sent credentials.
        tls: The user's certificates, for gRPC and for downloads.
        stream_suffix: What streaming calls add to the JSON-RPC path.
        agent_url: The URL that the user has named. It is empty if the user gave a card.
    """

    connection: Connection
    interceptors: Interceptors
    trust: Trust
    tls: TLS | None
    stream_suffix: str
    agent_url: str
