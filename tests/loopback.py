"""What the tests' own small TCP servers have in common."""

import asyncio
import contextlib


class Loopback:
    """Listens on a free port for the length of an `async with`. A subclass talks to each connection in `serve`."""

    async def __aenter__(self):
        self.handlers = set()
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler in self.handlers:
            handler.cancel()
        await asyncio.gather(*self.handlers)

    @property
    def url(self):
        return f"http://{self.address}"

    async def _handle(self, reader, writer):
        self.handlers.add(asyncio.current_task())
        gone = asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError
        with contextlib.suppress(*gone), contextlib.closing(writer):
            await self.serve(reader, writer)
