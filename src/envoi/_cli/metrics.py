"""`envoi serve --metrics-port`: Envoi's metrics for Prometheus. It needs the `prometheus` extra.

Each process that serves has a meter of its own, so an application's set-up of OpenTelemetry stays as it is. With
several workers, the supervisor asks each at every scrape and adds up what they say. What a dead worker has last said
stays in the sum, since Prometheus takes a counter that falls for one that has started again from zero.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from .. import _telemetry
from .._logs import logger
from .._server.addresses import authority
from .._server.process import set_up_logging

_PATIENCE_SECONDS = 2.0
# Every other gauge is about the store as a whole, so all workers say the same.
_GAUGES_THAT_ADD_UP = {"envoi_turns_running"}


def of_this_process() -> CollectorRegistry:
    """Begin to measure. Call it before the server starts."""
    registry = CollectorRegistry()
    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
    telemetry = _telemetry.current()
    assert telemetry is not None  # The SDK has just been loaded.
    telemetry.report_to(MeterProvider([reader]).get_meter("envoi"))
    return registry


@contextlib.contextmanager
def serving(registry: CollectorRegistry, host: str, port: int) -> Iterator[None]:
    """From a thread, so that it answers even while a handler blocks the event loop."""
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(error.errno, f"Cannot serve metrics on {authority(host, port)}: {error.strerror}") from None
    set_up_logging()
    logger.info("Metrics are at http://%s/metrics", authority(host, server.server_port))
    with server:
        try:
            yield
        finally:
            server.shutdown()


def answer_supervisor(registry: CollectorRegistry, line: socket.socket) -> None:
    """In a worker: from now on, answer each question that comes over `line` with this process's metrics."""

    def answer() -> None:
        with Connection(line.detach()) as connection, contextlib.suppress(EOFError, OSError):
            while True:
                connection.recv_bytes()
                connection.send_bytes(generate_latest(registry))

    threading.Thread(target=answer, name="envoi-metrics", daemon=True).start()


class _Worker:
    """The supervisor's end of one worker's line."""

    def __init__(self, line: socket.socket) -> None:
        self.connection = Connection(line.detach())
        self.families: list[Metric] = []
        self._unanswered = 0

    def ask(self) -> None:
        if self._unanswered < 2:  # One that stands still must not fill its line.
            self._unanswered += 1
            with contextlib.suppress(OSError):
                self.connection.send_bytes(b"?")

    def read_answer(self, deadline: float) -> bool:
        """False if the worker has died. One that is late keeps its last answer."""
        try:
            while self._unanswered and self.connection.poll(max(0, deadline - time.monotonic())):
                self.families = list(text_string_to_metric_families(self.connection.recv_bytes().decode()))
                self._unanswered -= 1
        except (EOFError, OSError):
            return False
        return True


class Workers:
    """A collector of the sum of all workers' metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._alive: list[_Worker] = []
        self._of_the_dead: list[Metric] = []
        self._scraping = threading.Lock()

    def add(self, line: socket.socket) -> None:
        """A worker is about to start with the other end of `line`."""
        self._alive.append(_Worker(line))

    def collect(self) -> list[Metric]:
        """It is called on the threads of the HTTP server."""
        with self._scraping:
            workers = list(self._alive)
            for worker in workers:
                worker.ask()
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for worker in [each for each in workers if not each.read_answer(deadline)]:
                counts = [family for family in worker.families if family.type != "gauge"]
                self._of_the_dead = _added_up([*self._of_the_dead, *counts])
                self._alive.remove(worker)
                worker.connection.close()
            return _added_up([*self._of_the_dead, *(family for each in self._alive for family in each.families)])


def _added_up(families: Iterable[Metric]) -> list[Metric]:
    totals: dict[str, Metric] = {}
    values: dict[tuple[str, str, frozenset[tuple[str, str]]], float] = {}
    for family in families:
        totals.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        adds_up = family.type != "gauge" or family.name in _GAUGES_THAT_ADD_UP
        for sample in family.samples:
            # To Prometheus a label that is empty is the same as one that is missing.
            series = family.name, sample.name, frozenset(label for label in sample.labels.items() if label[1])
            before = values.get(series, 0.0)
            values[series] = before + sample.value if adds_up else max(before, sample.value)
    for (family_name, name, labels), value in values.items():
        totals[family_name].add_sample(name, dict(labels), value)
    return list(totals.values())
