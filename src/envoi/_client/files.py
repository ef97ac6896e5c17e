"""A client's `upload` and `download`."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._protocol.content import Part
from .._protocol.files import FileAddress, Progress, UploadLimits
from .._server.server import Server
from . import downloads
from .attempt import Attempt
from .connection import Connection, new_http_client
from .downloads import Download
from .origins import Origin, Trust
from .routing import Means, Router
from .uploads import Uploads, Watcher


class Files:
    """`server` is the agent's if that is in this process, and `routes` fetches the card."""

    def __init__(self, means: Means, server: Server | None, routes: Callable[[Attempt], Awaitable[Router]]) -> None:
        self.watcher: Watcher | None = None  # The command sets it.
        self._means = means
        self._server = server
        self._routes = routes

    async def uploads(self, attempt: Attempt) -> Uploads:
        """For one call."""
        return Uploads(self._means, await self._routes(attempt), attempt, self.watcher)

    async def is_the_agents(self, url: str, attempt: Attempt) -> bool:
        """Whether it is the address of a file that the agent keeps, on an origin that the agent is called at."""
        if FileAddress.of(url) is None:
            return False
        router, origin = await self._routes(attempt), Origin.of(url)
        is_on_card = any(Origin.of(each.url) == origin for each in router.http_interfaces())
        return UploadLimits.on(router.card) is not None and (is_on_card or self._means.trust.covers(origin))

    async def download(
        self, part: Part, path: str | os.PathLike[str], overwrite: bool, progress: Progress | None, attempt: Attempt
    ) -> Path:
        """See `Client.download`."""
        if not isinstance(part, Part):
            raise TypeError(f"download takes a Part, not {type(part).__name__}. For an address, pass Part(url=...).")
        if part.url is None:
            return part.save(path, overwrite=overwrite)
        async with contextlib.AsyncExitStack() as stack:
            means, url = self._means, part.url
            if self._server is not None:
                means, url = await self._way_from_this_process(self._server, url, stack)
            elif means.connection.auth is not None and means.trust.covers(Origin.of(url)):
                await self._routes(attempt)  # The card says where credentials go.
            return await downloads.save(part, path, Download(means, attempt, url).chunks(progress), overwrite)

    async def _way_from_this_process(
        self, server: Server, url: str, stack: contextlib.AsyncExitStack
    ) -> tuple[Means, str]:
        """The client's own transport leads only to the server, whose addresses may be those of a proxy."""
        library, address = (await server._lifecycle.engine()).library, FileAddress.of(url)
        if library is not None and address is not None and await library.is_ours(address.id):
            return self._means, self._means.named_url + url.removeprefix(address.base)
        http = await stack.enter_async_context(new_http_client(self._means.tls))
        return self._means._replace(connection=Connection(http, None, 0), trust=Trust(())), url
