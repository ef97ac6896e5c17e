"""Delivering notifications: at least once, in order for each webhook, and never in a task's way."""

import asyncio
import contextlib
import logging
import random
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..._logs import about, logger
from ..._protocol.errors import quoted
from ..._protocol.protojson import decode
from ..._protocol.requests import TaskPushNotificationConfig
from ..._protocol.stamps import clock
from ..._stores.base import Store, Webhook
from ..settings import Settings
from .outbox import notifications

if TYPE_CHECKING:
    from .poster import Poster


_ROUNDS_AT_ONCE = 256
_POSTS_PER_ROUND = 50  # a round's progress is saved at its end, so a crash repeats at most these
_POLL_SECONDS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 300.0
# The receiver has seen this notification and will never take it. Later ones must not wait behind it.
_REFUSED_FOR_GOOD = frozenset({400, 413, 415, 422})


class Courier:
    """A webhook is a cursor in its task's log. A process holds it for one round of posts, then saves the cursor."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._poster: Poster | None = None
        self._rounds: set[asyncio.Task[None]] = set()
        self._done: list[Webhook] = []
        self._wake = asyncio.Event()
        self._idle = asyncio.Event()

    def wake(self) -> None:
        self._idle.clear()
        self._wake.set()

    async def run(self) -> None:
        loop, failing = asyncio.get_running_loop(), False
        try:
            while True:
                self._wake.clear()
                try:
                    await self._dispatch()
                    failing = False
                except Exception as error:
                    logger.log(logging.DEBUG if failing else logging.WARNING, "Webhooks wait for the store: %s", error)
                    failing = True
                    await asyncio.sleep(1)
                if not (self._rounds or self._done or self._wake.is_set()):
                    self._idle.set()
                timer = loop.call_later(_POLL_SECONDS, self._wake.set)
                await self._wake.wait()
                timer.cancel()
        finally:
            await self._shut_down()

    async def finish(self, timeout: float) -> None:
        """Wait until all that is due has been tried."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout)

    async def _dispatch(self) -> None:
        await self._release()
        if room := _ROUNDS_AT_ONCE - len(self._rounds):
            for webhook in await self._store.claim_webhooks(room):
                self._idle.clear()
                delivery = asyncio.ensure_future(self._round(webhook))
                self._rounds.add(delivery)
                delivery.add_done_callback(self._round_over)

    async def _release(self) -> None:
        if done := list(self._done):
            await self._store.release_webhooks(done)
            del self._done[: len(done)]

    def _round_over(self, delivery: asyncio.Task[None]) -> None:
        self._rounds.discard(delivery)
        self.wake()

    async def _round(self, webhook: Webhook) -> None:
        cursor, problem = webhook.cursor, ""
        try:
            config = decode(self._settings.vault.open(webhook.config), TaskPushNotificationConfig)
            posts = 0
            async for seq, body in notifications(self._store, webhook):
                if posts == _POSTS_PER_ROUND or (posts and not await self._still_ours(webhook)):
                    break
                if problem := await self._post(config, webhook.version, seq, body):
                    break
                cursor, posts = seq, posts + 1
            else:
                cursor = max(cursor, webhook.until)
        except Exception as error:
            problem = repr(error)
        finally:
            failing_since = webhook.failing_since if cursor == webhook.cursor else None
            done = replace(webhook, cursor=cursor, failing_since=failing_since, due=clock())
            self._done.append(self._postponed(done, problem) if problem else done)

    async def _still_ours(self, webhook: Webhook) -> bool:
        """Not if it has been deleted or replaced, or if our lease ran out."""
        ours = webhook.id, webhook.config, webhook.holder
        return any((each.id, each.config, each.holder) == ours for each in await self._store.webhooks(webhook.task_id))

    async def _post(self, config: TaskPushNotificationConfig, version: str, seq: int, body: bytes) -> str:
        """What went wrong, if it is worth another try."""
        if self._poster is None:
            from .poster import Poster  # its HTTP stack is loaded only where a webhook is used

            self._poster = Poster(self._settings.webhook_targets, self._settings.webhook_timeout)
        host = quoted(urlsplit(config.url).netloc)  # the rest of the URL may be a secret
        try:
            status = await self._poster.post(config, version, seq, body)
        except TimeoutError:
            return f"{host} did not answer in time (webhook_timeout)"
        except Exception as error:
            return f"{host} cannot be reached: {quoted(str(error) or type(error).__name__)}"
        if status in _REFUSED_FOR_GOOD:
            logger.warning(
                "%s refused event %d of task %s with HTTP %d; it is skipped", host, seq, config.task_id, status
            )
        elif not 200 <= status < 300:
            return f"{host} answered HTTP {status}"
        return ""

    def _postponed(self, webhook: Webhook, problem: str) -> Webhook:
        now = clock()
        if webhook.failing_since is None:
            logger.warning(
                "A webhook of task %s failed and will be tried again: %s",
                webhook.task_id,
                problem,
                extra=about(webhook.task_id),
            )
        since = webhook.failing_since or now
        failing_for = (now - since) / 1e6
        if failing_for >= self._settings.webhook_retry_period:
            logger.error(
                "A webhook of task %s loses events (webhook_retry_period): %s",
                webhook.task_id,
                problem,
                extra=about(webhook.task_id),
            )
            return replace(webhook, cursor=webhook.until, failing_since=None)
        # Pauses grow by a quarter each time, so a receiver that is back waits a fraction of its downtime.
        pause = min(max(failing_for / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE) * random.uniform(0.8, 1)
        return replace(webhook, failing_since=since, due=now + int(pause * 1e6))

    async def _shut_down(self) -> None:
        if self._rounds:
            for delivery in self._rounds:
                delivery.cancel()
            await asyncio.wait(self._rounds)
        with contextlib.suppress(Exception):  # then the next holder repeats the round
            await self._release()
        if self._poster is not None:
            await self._poster.close()
