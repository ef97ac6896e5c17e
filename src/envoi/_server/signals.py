"""Hearing SIGINT and SIGTERM, alone or together with a host server."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def on_stop_signal(
    callback: Callable[[], Any], *, share: bool, at_once: Callable[[], None] | None = None
) -> Iterator[None]:
    """Within the block, call back at the first SIGINT or SIGTERM. The second has its usual effect.

    Args:
        callback: It is called on the event loop.
        share: The signals belong to a host server. Its handlers are called too, and if it has none, we hear nothing.
        at_once: It is called in the signal handler itself, so it runs even if the event loop is blocked.
    """
    loop = asyncio.get_running_loop()
    previous_handlers: dict[int, Any] = {}
    is_active = True

    def restore() -> None:
        for number, handler in previous_handlers.items():
            # If another handler has been installed since, that one stays, and may still pass signals on to `handle`.
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)

    def handle(number: int, frame: FrameType | None) -> None:
        restore()
        if at_once is not None:
            at_once()
        if is_active:
            loop.call_soon_threadsafe(callback)
        if share:
            previous_handlers[number](number, frame)

    # Python lets only the main thread install handlers.
    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            if not share or _host_handles(number):
                previous_handlers[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        is_active = False
        restore()


def _host_handles(number: int) -> bool:
    """Python itself has a handler for SIGINT, so only one for SIGTERM shows that a host server is listening."""
    return callable(signal.getsignal(number)) and callable(signal.getsignal(signal.SIGTERM))
