"""A client's `upload` and `download`."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..._protocol.content import Part
from ..._protocol.files import FileAddress, Progress, UploadLimits
from ..._server.server import Server
from ..connection import Connection, new_http_client
from ..invocation import Invocation
from ..origins import Origin, Trust
from ..router import Router
from ..session import Session
from . import downloads
from .downloads import Download
from .uploads import Uploads, Watcher


class FileManager:
    """Makes a client's uploads and downloads.

    Args:
        session: The client's.
        server: The agent's server, if that is in this process.
        get_router: Fetches the card if need be.
    """

    def __init__(
        self, session: Session, server: Server | None, get_router: Callable[[Invocation], Awaitable[Router]]
    ) -> None:
        self.watcher: Watcher | None = None  # The command sets it.
        self._session = session
        self._server = server
        self._get_router = get_router

    async def uploads(self, invocation: Invocation) -> Uploads:
        """Return what makes the uploads of one call."""
        return Uploads(self._session, await self._get_router(invocation), invocation, self.watcher)

    async def is_agents_file(self, url: str, invocation: Invocation) -> bool:
        """Whether it is the address of a file that the agent keeps, on an origin that the agent is called at."""
        if FileAddress.of(url) is None:
            return False
        router = await self._get_router(invocation)
        origin = Origin.of(url)
        is_on_card = any(Origin.of(each.url) == origin for each in router.http_interfaces())
        return UploadLimits.on(router.card) is not None and (is_on_card or self._session.trust.covers(origin))

    async def download(
        self,
        part: Part,
        path: str | os.PathLike[str],
        overwrite: bool,
        progress: Progress | None,
        invocation: Invocation,
    ) -> Path:
        """See `Client.download`."""
        if not isinstance(part, Part):
            raise TypeError(f"download takes a Part, not {type(part).__name__}. For an address, pass Part(url=...).")
        if part.url is None:
            return part.save(path, overwrite=overwrite)
        async with contextlib.AsyncExitStack() as stack:
            session = self._session
            url = part.url
            if self._server is not None:
                session, url = await self._session_for_in_process(self._server, url, stack)
            elif session.connection.auth is not None and session.trust.covers(Origin.of(url)):
                await self._get_router(invocation)  # The card says where credentials go.
            return await downloads.save(part, path, Download(session, invocation, url).chunks(progress), overwrite)

    async def _session_for_in_process(
        self, server: Server, url: str, stack: contextlib.AsyncExitStack
    ) -> tuple[Session, str]:
        """Return how and where to download a URL when the agent is in this process.

        The client's own transport leads only to that server, whose addresses may be those of a proxy. Any other URL
        needs a real HTTP client.
        """
        library = (await server._lifecycle.engine()).library
        address = FileAddress.of(url)
        if library is not None and address is not None and await library.is_ours(address.id):
            return self._session, self._session.agent_url + url.removeprefix(address.base)
        http = await stack.enter_async_context(new_http_client(self._session.tls))
        return self._session._replace(connection=Connection(http, None, 0), trust=Trust(())), url
