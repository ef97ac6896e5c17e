"""Delivering notifications: at least once, in order for each webhook, and never in a task's way.

A webhook is a position in its task's log. A process claims it for one round of posts, and then saves the position.
"""

import asyncio
import contextlib
import random
from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..._logs import about, logger
from ..._protocol.errors import quoted
from ..._protocol.protojson import decode
from ..._protocol.requests import TaskPushNotificationConfig
from ..._protocol.stamps import clock
from ..._stores.base import StoreError
from ..._stores.records import Webhook
from .. import measuring
from ..services import Services
from .outbox import notifications
from .poster import Poster
from .receivers import CrowdedOutError, Receiver, Receivers

_ROUNDS_AT_ONCE = 2048  # Most of them may only be waiting for their receiver.
_CLAIMS_AT_ONCE = 256
_POSTS_PER_ROUND = 50  # A round's progress is saved at its end, so a crash repeats at most these.
_POLL_SECONDS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 300.0
_CLOSING_SECONDS = 1
_LONGEST_ERROR = 500
# The receiver has seen this notification and will never take it. Later ones must not wait behind it.
_REFUSED_FOR_GOOD = frozenset({400, 413, 415, 422})


class Delivery:
    """See the module's overview."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._library = services.library
        self._store = services.store
        self._settings = settings = services.settings
        self._poster = Poster(settings.webhook_targets, settings.webhook_timeout)
        self._receivers = Receivers()
        self._rounds: dict[tuple[str, str], asyncio.Task[None]] = {}  # By task and id.
        self._done: list[Webhook] = []
        self._may_have_strays = False
        self._has_news = False
        self._idle = asyncio.Event()
        self._dispatching = services.supervisor.add("Delivering webhooks", self._dispatch, lambda: _POLL_SECONDS)

    def wake(self) -> None:
        """A webhook may have something new to send."""
        self._has_news = True
        self._idle.clear()
        self._dispatching.wake()

    def look_for_strays(self) -> None:
        """Soon, look for webhooks that are held in our name although the answer to their claim was lost."""
        self._may_have_strays = True

    async def finish(self, timeout: float) -> None:
        """Wait until all that is due has been tried."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout)

    async def close(self) -> None:
        """Cut the rounds short and save how far they came. If that fails, the next holder repeats them."""
        if rounds := list(self._rounds.values()):
            for each in rounds:
                each.cancel()
            await asyncio.wait(rounds)
        with contextlib.suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._release(), _CLOSING_SECONDS)
        await self._poster.close()

    async def _dispatch(self) -> None:
        self._has_news = False
        try:
            await self._release()
            if self._may_have_strays:
                self._may_have_strays = False
                await self._release_strays()
            await self._claim()
        except StoreError:
            self._may_have_strays = True
            raise
        if not (self._rounds or self._done or self._has_news):
            self._idle.set()

    async def _release(self) -> None:
        if done := list(self._done):
            await self._store.release_webhooks(done)
            del self._done[: len(done)]

    async def _release_strays(self) -> None:
        held = await self._store.held_webhooks()
        known = {*self._rounds, *((each.task_id, each.id) for each in self._done)}
        self._done += [each for each in held if (each.task_id, each.id) not in known]
        await self._release()

    async def _claim(self) -> None:
        room = min(_CLAIMS_AT_ONCE, _ROUNDS_AT_ONCE - len(self._rounds))
        if room < _CLAIMS_AT_ONCE:
            self._receivers.make_room()
        claimed = await self._store.claim_webhooks(room) if room else []
        for webhook in claimed:
            # A webhook that was deleted and made again may still have a round. That one's release frees both.
            if (name := (webhook.task_id, webhook.id)) not in self._rounds:
                self._idle.clear()
                self._rounds[name] = asyncio.Task(self._round(webhook), loop=asyncio.get_running_loop())
        if claimed and len(claimed) == room:
            self.wake()

    async def _round(self, webhook: Webhook) -> None:
        done = replace(webhook, due=clock())
        try:
            config = decode(self._settings.vault.open(webhook.config), TaskPushNotificationConfig)
            waiting_since = clock()
            async with self._receivers.place_for(config.url, is_retry=webhook.failing_since is not None) as receiver:
                has_waited = clock() - waiting_since > _POLL_SECONDS * 1e6
                posts = 0
                async for seq, body in notifications(self._store, webhook):
                    if posts == _POSTS_PER_ROUND or ((posts or has_waited) and not await self._is_still_ours(webhook)):
                        break
                    body = await self._with_fresh_addresses(body, webhook.task_id)
                    problem, is_for_good = await self._post(receiver, config, webhook.version, seq, body)
                    if is_for_good:
                        done = self._skipped(done, problem)
                    elif problem:
                        done = self._postponed(done, problem)
                        break
                    done = replace(done, cursor=seq, failing_since=None)
                    posts += 1
                else:
                    done = replace(done, cursor=max(done.cursor, webhook.until), failing_since=None)
        except CrowdedOutError as error:
            done = self._crowded_out(done, is_down=error.is_down)
        except Exception as error:
            done = self._postponed(done, repr(error))
        finally:
            self._done.append(done)
            del self._rounds[webhook.task_id, webhook.id]
            self.wake()

    async def _with_fresh_addresses(self, body: bytes, task_id: str) -> bytes:
        if self._library is None or not await self._library.is_named_in(body):
            return body
        head = await self._store.head(task_id)
        return body if head is None else await self._library.renewed(body, head.caller)

    async def _is_still_ours(self, webhook: Webhook) -> bool:
        """Not if it has been deleted or replaced, or if our lease ran out."""
        ours = webhook.id, webhook.config, webhook.holder
        return any((each.id, each.config, each.holder) == ours for each in await self._store.webhooks(webhook.task_id))

    async def _post(
        self, receiver: Receiver, config: TaskPushNotificationConfig, version: str, seq: int, body: bytes
    ) -> tuple[str, bool]:
        """What went wrong, if anything, and whether another try would be in vain."""
        host = quoted(urlsplit(config.url).netloc)  # The rest of the URL may be a secret.
        try:
            status = await self._poster.post(config, version, seq, body)
        except Exception as error:
            receiver.failed()
            if isinstance(error, TimeoutError):
                return f"{host} did not answer in time (webhook_timeout)", False
            return f"{host} cannot be reached: {quoted(str(error) or type(error).__name__)}", False
        receiver.answered()
        if status in _REFUSED_FOR_GOOD:
            return f"{host} refused event {seq} with HTTP {status}", True
        return "" if 200 <= status < 300 else f"{host} answered HTTP {status}", False

    def _skipped(self, webhook: Webhook, problem: str) -> Webhook:
        task_id = webhook.task_id
        logger.warning(
            "A webhook of task %s loses an event, which is skipped: %s", task_id, problem, extra=about(task_id)
        )
        return self._failed(webhook, problem, "refused")

    def _failed(self, webhook: Webhook, problem: str, outcome: Literal["retry", "refused", "given_up"]) -> Webhook:
        """With the failure noted for operators."""
        measuring.count_webhook_failure(self._services, outcome)
        if outcome != "retry" and webhook.lost_after is None:
            webhook = replace(webhook, lost_after=webhook.cursor)
        return replace(webhook, error=problem[:_LONGEST_ERROR], failed_at=clock())

    def _crowded_out(self, webhook: Webhook, *, is_down: bool) -> Webhook:
        """It comes back once the posts that are under way have shown whether its receiver is alive."""
        if is_down:
            webhook = self._postponed(webhook, "its receiver answers no other webhook")
        pause = self._settings.webhook_timeout * random.uniform(0.5, 1)
        return replace(webhook, due=max(webhook.due or 0, clock() + int(pause * 1e6)))

    def _postponed(self, webhook: Webhook, problem: str) -> Webhook:
        now, task_id = clock(), webhook.task_id
        if webhook.failing_since is None:
            why = "A webhook of task %s failed and will be tried again: %s"
            logger.warning(why, task_id, problem, extra=about(task_id))
        since = webhook.failing_since or now
        failing_for = (now - since) / 1e6
        if failing_for >= self._settings.webhook_retry_period:
            why = "A webhook of task %s loses events (webhook_retry_period): %s"
            logger.error(why, task_id, problem, extra=about(task_id))
            return replace(self._failed(webhook, problem, "given_up"), cursor=webhook.until, failing_since=None)
        # Pauses grow by a quarter each time, so a receiver that is back waits a fraction of its downtime.
        pause = min(max(failing_for / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE) * random.uniform(0.8, 1)
        return replace(self._failed(webhook, problem, "retry"), failing_since=since, due=now + int(pause * 1e6))
