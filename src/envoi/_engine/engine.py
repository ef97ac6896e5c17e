"""One agent on one store, from opening to stop."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

from .. import _telemetry
from .._agents.agent import Agent
from .._protocol.errors import UnavailableError
from .._stores.base import Store, StoreOptions
from .._telemetry import Metric
from .._wire import operations as op
from . import aliases, handlers
from .admission import Admission
from .appending import Appending
from .call import RequestInfo
from .canceling import Canceling
from .checks import Checks
from .feeds import Cursor, Feeds
from .files.fetching import Fetcher
from .files.library import Library
from .files.sweeping import Sweeper
from .health import StoreHealth
from .journal import Journal
from .phases import Event
from .reading import Reading
from .resources import Resources
from .scheduler import Scheduler
from .screening import Screening
from .sending import Sending
from .services import Services
from .settings import Settings
from .supervisor import Supervisor
from .webhooks.configs import Configs
from .webhooks.delivery import Delivery

TURNS_ONLY_MESSAGE = "This replica only runs turns (role). Send requests to another."

_LAST_WORDS_SECONDS = 2.0
_FROZEN_AFTER_LEASES = 5
_SHORTEST_SWEEP_PAUSE, _LONGEST_POLL_PAUSE = 0.05, 2.0


class Engine:
    """Builds the parts that serve one agent, opens and stops them, and has the protocol's `operations`.

    Their results are ProtoJSON, or a cursor over it, so that a binding has nothing left to encode. The engine is also
    its store's `Listener`.
    """

    def __init__(self, agent: Agent, store: Store, settings: Settings, children: Any) -> None:
        self.loop = asyncio.get_running_loop()
        self.telemetry = _telemetry.current()
        self._agent = agent
        self._children = children
        self._store = store
        self._settings = settings
        self._supervisor = supervisor = Supervisor()
        self._feeds = feeds = Feeds(store, settings.max_open_streams)
        self._health = StoreHealth(store, supervisor)
        journal = Journal(store, feeds, self._health, supervisor, settings.lease)
        self._resources = resources = Resources(agent._lifespan, settings.cleanup_timeout, self._ask_to_stop)
        blobs = settings.files.blobs
        self.library = library = None if blobs is None else Library(blobs, store, settings)
        self._fetcher = fetcher = Fetcher(settings.files.targets, settings.request_timeout)
        services = Services(
            agent, settings, store, resources, journal, feeds, supervisor, library, fetcher, self.telemetry, children
        )
        self.scheduler = scheduler = Scheduler(services)
        self._delivery = Delivery(services)
        checks = Checks(agent.card, agent.extended_card, settings.max_parts)
        reading = Reading(services, scheduler, checks)
        webhooks = Configs(store, settings, offered=bool(agent.card.capabilities.push_notifications))
        canceling = Canceling(services, scheduler, reading)
        screening = Screening(services, checks)
        admission = Admission(services, scheduler, reading, webhooks, canceling, screening)
        self.appending = Appending(services, scheduler, reading, webhooks)
        self.sending = Sending(services, admission, self.appending, checks, screening, webhooks)
        self.operations: dict[op.Operation, Callable[[Any, RequestInfo], Awaitable[bytes | Cursor]]] = {
            op.SEND: self.sending.send,
            op.STREAM: self.sending.stream,
            op.GET: reading.get,
            op.LIST: reading.list,
            op.SUBSCRIBE: reading.subscribe,
            op.CANCEL: canceling.cancel,
            op.CREATE_WEBHOOK: webhooks.create,
            op.GET_WEBHOOK: webhooks.get,
            op.LIST_WEBHOOKS: webhooks.page,
            op.DELETE_WEBHOOK: webhooks.delete,
        }
        if library is not None:
            for operation in op.SEND, op.STREAM, op.GET, op.LIST, op.SUBSCRIBE, op.CANCEL:
                self.operations[operation] = library.renewing(self.operations[operation])
        for operation, field in aliases.ID_FIELDS.items():
            self.operations[operation] = aliases.resolving(store, field, self.operations[operation])
        if settings.role == "turns":
            self.operations = dict.fromkeys(self.operations, _refuse)
        self._stop_asked = asyncio.Event()
        self._poll_seconds = 0.0
        self._webhook_backlog = 0
        self._queued_since: int | None = None
        self._counting_seconds = 0.0

    async def open(self) -> None:
        """Open the agent's files, its resources and the store, and begin the background loops."""
        settings, supervisor = self._settings, self._supervisor
        options = StoreOptions(
            namespace=settings.namespace,
            lease=settings.lease,
            # A turn that is within its `turn_timeout` may block the loop for as long as it likes.
            freeze_limit=max(_FROZEN_AFTER_LEASES * settings.lease, settings.turn_timeout or 0),
            keep_finished=settings.keep_finished,
            keep_waiting=settings.keep_waiting,
            max_tasks_in_memory=settings.max_tasks_in_memory,
            max_webhooks_per_task=settings.max_webhooks_per_task,
            root=settings.files.namespace,
        )
        if self.library is not None:
            await self.library.open()
            sweeper = Sweeper(self.library, self._store, settings)
            supervisor.add("Sweeping files", sweeper.sweep, sweeper.pause)
        await self._resources.open()
        try:
            await self._store.open(options, self)
        except BaseException:
            await self._resources.close()
            raise
        supervisor.add("Polling tasks", self._poll, self._poll_pause)
        supervisor.add("Sweeping", self._sweep, lambda: max(_SHORTEST_SWEEP_PAUSE, options.sweep_interval))
        if settings.role != "requests":
            supervisor.add(
                "Starting children", partial(self._children.start_those_with_work, self._store), lambda: settings.lease
            )
        if self.telemetry:
            supervisor.add("Counting what waits", self._count_backlogs, lambda: max(1, 20 * self._counting_seconds))
            self.telemetry.measured.add(self)
        handlers.watch_tasks(self.loop)
        supervisor.start()
        self._life = self.loop.create_task(self._live(), context=contextvars.Context())

    async def stop(self) -> None:
        """Take no new work, end the turns that are here, and close the store and the resources."""
        if self.telemetry:
            self.telemetry.measured.discard(self)
        self._ask_to_stop()
        await asyncio.wait([self._life])

    async def trouble(self) -> str:
        """Why this server is not ready for work, or the empty string."""
        if self._resources.has_failed:
            return "the agent's lifespan has ended"
        if self._stop_asked.is_set():
            return "stopping"
        if trouble := await self._health.trouble():
            return trouble
        return f"{loop.lower()} fails" if (loop := self._supervisor.failing) else ""

    @property
    def activity(self) -> tuple[bool, float]:
        """Whether any turn is here, and since when that has been so."""
        return bool(self.scheduler.turns), self.scheduler.changed_at

    def gauges(self) -> tuple[dict[str, str], dict[Metric, float]]:
        """Attributes, and a value for each gauge."""
        waited = 0 if self._queued_since is None else max(0, self._store.now() - self._queued_since)
        return {"a2a.agent": self._agent.card.name}, {
            Metric.TURNS_RUNNING: self.scheduler.running,
            Metric.TURNS_WAITING: self.scheduler.queue.length,
            Metric.LONGEST_WAIT: waited / 1e6,
            Metric.WEBHOOK_BACKLOG: self._webhook_backlog,
        }

    # What the store reports. See `Listener`.

    def changed(self, task_id: str, seq: int) -> None:
        self.scheduler.changed(task_id, seq)
        self._feeds.publish(task_id, seq)

    def work_due(self) -> None:
        self.scheduler.claiming.wake()

    def webhooks_due(self) -> None:
        self._delivery.wake()

    def followed(self) -> Collection[str]:
        return self._feeds.followed()

    def supervise(self, name: str, step: Callable[[], Awaitable[None]], interval: float) -> None:
        self._supervisor.add(name, step, lambda: interval)

    # The loops.

    def _ask_to_stop(self) -> None:
        self.scheduler.is_stopping = True
        self._stop_asked.set()

    async def _live(self) -> None:
        """Wait until we are asked to stop, and then end the turns and close everything.

        It also ends, by cancellation, when a host closes its loop without having stopped us.
        """
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._resources.close)
            stack.push_async_callback(self._store.close)
            stack.push_async_callback(self._fetcher.close)
            stack.push_async_callback(self._delivery.close)
            stack.push_async_callback(self._supervisor.stop)
            await self._stop_asked.wait()
            await self.scheduler.stop(self._settings.grace_period)
            self._feeds.cut_all("The server is stopping. Subscribe again to follow the task.")
            await asyncio.gather(
                self._feeds.until_empty(_LAST_WORDS_SECONDS), self._delivery.finish(_LAST_WORDS_SECONDS)
            )

    async def _poll(self) -> None:
        """Ask the store about every task that a turn or a reader here cares for, since hints can be lost."""
        began, feeds, turns = self.loop.time(), self._feeds, self.scheduler.turns
        # A task that has a turn here may not be in the store yet. Any other must be there, as far as it was read.
        expected = {task_id: feeds.seq_of(task_id) for task_id in feeds.followed() if task_id not in turns}
        stored = {task_id: turn for task_id, turn in turns.items() if turn.log is not None and turn.log.is_accepted}
        if expected or turns:
            for position in await self._store.positions([*expected, *turns]):
                stored.pop(position.id, None)
                self.scheduler.changed(position.id, position.seq, position.epoch, has_ended=position.has_ended)
                if position.inputs and (turn := turns.get(position.id)):
                    turn.notice_inputs(position.inputs)
                feeds.publish(position.id, position.seq, hidden=position.hidden)
                if position.has_ended:
                    self._cut_readers_who_are_ahead(position.id)
                if position.seq >= expected.get(position.id, 0):
                    expected.pop(position.id, None)
        for turn in stored.values():  # An operator has erased its task.
            turn.handle(Event.CHANGED)
        for task_id in expected:
            self._cut_readers_who_are_ahead(task_id)
        self._poll_seconds = self.loop.time() - began

    def _cut_readers_who_are_ahead(self, task_id: str) -> None:
        """End with an error the streams that have been shown more than the store has.

        A failover can lose commits, and their readers would wait for ever. Others get the task's end first.
        """
        self._feeds.cut(task_id, f"The store no longer has all that was shown of task {task_id}. Read the task again.")

    def _poll_pause(self) -> float:
        """The pause until the next poll. Polling takes a tenth of the time at most, however many tasks there are."""
        return max(self._store.poll_interval, min(10 * self._poll_seconds, _LONGEST_POLL_PAUSE))

    async def _sweep(self) -> None:
        self._feeds.release_stalled(self._settings.request_timeout)
        self.scheduler.look_for_strays()  # A write that was given up on may have landed long after.
        self._delivery.look_for_strays()
        await self._store.sweep()

    async def _count_backlogs(self) -> None:
        began = self.loop.time()
        self._queued_since = await self._store.queued_since()
        self._webhook_backlog = await self._store.webhook_backlog()
        self._counting_seconds = self.loop.time() - began


async def _refuse(request: Any, call: RequestInfo) -> bytes:
    raise UnavailableError(TURNS_ONLY_MESSAGE)
