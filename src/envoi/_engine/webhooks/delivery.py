"""Delivering notifications: at least once, in order for each webhook, and never in a task's way.

A webhook is a position in its task's log. One loop, `Delivery._dispatch`, claims those that are due and starts an
asyncio task for each, which runs one round of posts. The round's result is a changed copy of the `Webhook`: its new
position, when it is next due, and what went wrong. The loop's next pass saves that, which releases the claim.

A webhook has one holder at a time, which keeps its posts in order. If that process dies, `Store.requeue` frees it.
"""

import asyncio
import contextlib
import random
from typing import Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..._logs import logger, task_extra
from ..._protocol.errors import quoted
from ..._protocol.ids_and_times import now_micros
from ..._protocol.protojson import decode
from ..._protocol.requests import TaskPushNotificationConfig
from ..._stores.base import StoreError
from ..._stores.records import Webhook
from .. import measuring
from ..services import Services
from .outbox import notifications
from .poster import Poster
from .receivers import Receiver, ReceiverBusyError, Receivers

_ROUNDS_AT_ONCE = 2048  # Most of them may only be waiting for their receiver.
_CLAIMS_AT_ONCE = 256
_POSTS_PER_ROUND = 50  # A round's progress is saved at its end, so a crash repeats at most these.
_POLL_SECONDS = 0.2
_MIN_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 300.0
_CLOSING_SECONDS = 1
_MAX_ERROR_LENGTH = 500
# The receiver has seen this notification and will never take it. Later ones must not wait behind it.
_PERMANENT_REFUSALS = frozenset({400, 413, 415, 422})


class Delivery:
    """Posts the notifications of whichever webhooks this process can claim."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._library = services.library
        self._store = services.store
        self._settings = services.settings
        self._poster = Poster(self._settings.webhook_targets, self._settings.webhook_timeout)
        self._receivers = Receivers()
        self._rounds: dict[tuple[str, str], asyncio.Task[None]] = {}  # By the ids of the task and the webhook.
        self._unreleased: list[Webhook] = []  # Their round is over, and the store has yet to be told how far it came.
        self._may_have_strays = False
        self._was_woken = False  # Since the dispatch that is under way began.
        self._idle = asyncio.Event()
        self._dispatching = services.supervisor.add("Delivering webhooks", self._dispatch, lambda: _POLL_SECONDS)

    def wake(self) -> None:
        """Run the loop soon, since a webhook may have something new to send."""
        self._was_woken = True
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
        """One pass of the loop: release the webhooks whose round is over, and claim those that are due."""
        self._was_woken = False
        try:
            await self._release()
            if self._may_have_strays:
                self._may_have_strays = False
                await self._release_strays()
            await self._claim()
        except StoreError:
            self._may_have_strays = True
            raise
        if not (self._rounds or self._unreleased or self._was_woken):
            self._idle.set()

    async def _release(self) -> None:
        """Save the results of the rounds that are over. If the store fails, they are kept for the next pass."""
        if done := list(self._unreleased):
            await self._store.release_webhooks(done)
            del self._unreleased[: len(done)]  # More rounds may have ended meanwhile.

    async def _release_strays(self) -> None:
        """Release the webhooks that the store has under our name, and that no round stands for."""
        held = await self._store.held_webhooks()
        known = {*self._rounds, *((each.task_id, each.id) for each in self._unreleased)}
        self._unreleased += [each for each in held if (each.task_id, each.id) not in known]
        await self._release()

    async def _claim(self) -> None:
        """Claim as many due webhooks as there is room for, and start a round for each."""
        room = min(_CLAIMS_AT_ONCE, _ROUNDS_AT_ONCE - len(self._rounds))
        if room < _CLAIMS_AT_ONCE:
            self._receivers.shed_waiters()
        claimed = await self._store.claim_webhooks(room) if room else []
        for webhook in claimed:
            # A webhook that was deleted and made again may still have a round. That one's release frees both.
            key = webhook.task_id, webhook.id
            if key not in self._rounds:
                self._idle.clear()
                self._rounds[key] = asyncio.Task(self._run_round(webhook), loop=asyncio.get_running_loop())
        if claimed and len(claimed) == room:  # More may be due.
            self.wake()

    async def _run_round(self, webhook: Webhook) -> None:
        """Post a webhook's notifications in order, until one fails or the round is over."""
        done = replace(webhook, due=now_micros())
        try:
            config = decode(self._settings.vault.open(webhook.config), TaskPushNotificationConfig)
            waiting_since = now_micros()
            async with self._receivers.slot_for(config.url, is_retry=webhook.failing_since is not None) as receiver:
                has_waited = now_micros() - waiting_since > _POLL_SECONDS * 1e6
                posts = 0
                async for seq, body in notifications(self._store, webhook):
                    may_have_changed = posts > 0 or has_waited  # Otherwise it has only just been claimed.
                    if posts == _POSTS_PER_ROUND or (may_have_changed and not await self._is_still_ours(webhook)):
                        break
                    body = await self._with_fresh_file_addresses(body, webhook.task_id)
                    problem, is_permanent = await self._post(receiver, config, webhook.version, seq, body)
                    if is_permanent:
                        done = self._after_refusal(done, problem)
                    elif problem:
                        done = self._after_failure(done, problem)
                        break
                    done = replace(done, cursor=seq, failing_since=None)
                    posts += 1
                else:  # The round is complete, even if its last events gave no notification.
                    done = replace(done, cursor=max(done.cursor, webhook.until), failing_since=None)
        except ReceiverBusyError as error:
            done = self._after_shedding(done, is_down=error.is_down)
        except Exception as error:
            done = self._after_failure(done, repr(error))
        finally:
            self._unreleased.append(done)
            del self._rounds[webhook.task_id, webhook.id]
            self.wake()

    async def _with_fresh_file_addresses(self, body: bytes, task_id: str) -> bytes:
        """The body with the address of each stored file signed anew, since the logged one may have expired."""
        if self._library is None or not await self._library.is_named_in(body):
            return body
        head = await self._store.head(task_id)
        return body if head is None else await self._library.renewed(body, head.caller)

    async def _is_still_ours(self, webhook: Webhook) -> bool:
        """Whether we still hold the webhook. We do not if it has been deleted or replaced, or if our lease ran out."""
        ours = webhook.id, webhook.config, webhook.holder
        stored = await self._store.webhooks(webhook.task_id)
        return any((each.id, each.config, each.holder) == ours for each in stored)

    async def _post(
        self, receiver: Receiver, config: TaskPushNotificationConfig, version: str, seq: int, body: bytes
    ) -> tuple[str, bool]:
        """Post one notification. Returns what went wrong, if anything, and whether another try would be in vain."""
        host = quoted(urlsplit(config.url).netloc)  # The rest of the URL may be a secret.
        try:
            status = await self._poster.post(config, version, seq, body)
        except Exception as error:
            receiver.failed()
            if isinstance(error, TimeoutError):
                return f"{host} did not answer in time (webhook_timeout)", False
            return f"{host} cannot be reached: {quoted(str(error) or type(error).__name__)}", False
        receiver.answered()
        if status in _PERMANENT_REFUSALS:
            return f"{host} refused event {seq} with HTTP {status}", True
        if not 200 <= status < 300:
            return f"{host} answered HTTP {status}", False
        return "", False

    def _after_refusal(self, webhook: Webhook, problem: str) -> Webhook:
        """The webhook after its receiver has refused a notification for good, which is then skipped."""
        task_id = webhook.task_id
        logger.warning(
            "A webhook of task %s loses an event, which is skipped: %s", task_id, problem, extra=task_extra(task_id)
        )
        return self._with_failure(webhook, problem, "refused")

    def _with_failure(
        self, webhook: Webhook, problem: str, outcome: Literal["retry", "refused", "given_up"]
    ) -> Webhook:
        """The webhook with a failure noted for operators and, if events are lost, where that began."""
        measuring.count_webhook_failure(self._services, outcome)
        if outcome != "retry" and webhook.lost_after is None:
            webhook = replace(webhook, lost_after=webhook.cursor)
        return replace(webhook, error=problem[:_MAX_ERROR_LENGTH], failed_at=now_micros())

    def _after_shedding(self, webhook: Webhook, *, is_down: bool) -> Webhook:
        """The webhook after its round was turned away before any post.

        It comes back once the posts that are under way have shown whether its receiver is alive.
        """
        if is_down:
            webhook = self._after_failure(webhook, "its receiver answers no other webhook")
        pause = self._settings.webhook_timeout * random.uniform(0.5, 1)
        return replace(webhook, due=max(webhook.due or 0, now_micros() + int(pause * 1e6)))

    def _after_failure(self, webhook: Webhook, problem: str) -> Webhook:
        """The webhook after a failed try. It is due after a pause or, if it has failed too long, skips this round."""
        now = now_micros()
        task_id = webhook.task_id
        if webhook.failing_since is None:
            why = "A webhook of task %s failed and will be tried again: %s"
            logger.warning(why, task_id, problem, extra=task_extra(task_id))
        since = webhook.failing_since or now
        failing_for = (now - since) / 1e6
        if failing_for >= self._settings.webhook_retry_period:
            why = "A webhook of task %s loses events (webhook_retry_period): %s"
            logger.error(why, task_id, problem, extra=task_extra(task_id))
            webhook = self._with_failure(webhook, problem, "given_up")
            return replace(webhook, cursor=webhook.until, failing_since=None)
        # Pauses grow by a quarter each time, so a receiver that is back waits a fraction of its downtime.
        pause = min(max(failing_for / 4, _MIN_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1)
        webhook = self._with_failure(webhook, problem, "retry")
        return replace(webhook, failing_since=since, due=now + int(pause * 1e6))
