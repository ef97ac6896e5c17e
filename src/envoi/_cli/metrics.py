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

_ANSWER_TIMEOUT_SECONDS = 2.0
_MAX_UNANSWERED = 2  # More questions could fill the connection of a worker that is stuck.
# Every other gauge is about the store as a whole, so all workers say the same.
_GAUGES_THAT_ADD_UP = {"envoi_turns_running"}


def start_measuring() -> CollectorRegistry:
    """Begin to measure this process, and return the registry of its metrics. Call it before the server starts."""
    registry = CollectorRegistry()
    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=registry)
    telemetry = _telemetry.current()
    assert telemetry is not None  # The SDK has just been loaded.
    telemetry.report_to(MeterProvider([reader]).get_meter("envoi"))
    return registry


@contextlib.contextmanager
def serve_metrics(registry: CollectorRegistry, host: str, port: int) -> Iterator[None]:
    """Serve the metrics during the block, from a thread, which answers even while a handler blocks the event loop."""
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


def report_to_supervisor(registry: CollectorRegistry, line: socket.socket) -> None:
    """In a worker: from now on, answer each question that comes over `line` with this process's metrics."""

    def answer() -> None:
        with Connection(line.detach()) as connection, contextlib.suppress(EOFError, OSError):
            while True:
                connection.recv_bytes()
                connection.send_bytes(generate_latest(registry))

    threading.Thread(target=answer, name="envoi-metrics", daemon=True).start()


class _Worker:
    """The supervisor's connection to one worker, and the metrics that the worker has last reported."""

    def __init__(self, line: socket.socket) -> None:
        self.connection = Connection(line.detach())
        self.families: list[Metric] = []
        self._unanswered = 0

    def ask(self) -> None:
        """Ask for the worker's metrics, without waiting for them."""
        if self._unanswered < _MAX_UNANSWERED:
            self._unanswered += 1
            with contextlib.suppress(OSError):
                self.connection.send_bytes(b"?")

    def read_answer(self, deadline: float) -> bool:
        """Wait for the worker's metrics, and return whether it is alive. One that is late keeps its last answer."""
        try:
            while self._unanswered and self.connection.poll(max(0, deadline - time.monotonic())):
                text = self.connection.recv_bytes().decode()
                self.families = list(text_string_to_metric_families(text))
                self._unanswered -= 1
        except (EOFError, OSError):
            return False
        return True


class WorkerMetrics:
    """A Prometheus collector that reports the sum of all workers' metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._alive: list[_Worker] = []
        self._dead_workers_total: list[Metric] = []
        self._scraping = threading.Lock()

    def add(self, line: socket.socket) -> None:
        """Include a worker that is about to start with the other end of `line`."""
        self._alive.append(_Worker(line))

    def collect(self) -> list[Metric]:
        """Ask every worker, and add up the answers. It is called on the threads of the HTTP server."""
        with self._scraping:
            workers = list(self._alive)
            for worker in workers:
                worker.ask()
            deadline = time.monotonic() + _ANSWER_TIMEOUT_SECONDS
            for worker in workers:
                if not worker.read_answer(deadline):
                    self._remove_dead(worker)
            families = list(self._dead_workers_total)
            for worker in self._alive:
                families += worker.families
            return _add_up(families)

    def _remove_dead(self, worker: _Worker) -> None:
        """Forget a worker and its gauges, but keep what it has counted."""
        counts = [family for family in worker.families if family.type != "gauge"]
        self._dead_workers_total = _add_up([*self._dead_workers_total, *counts])
        self._alive.remove(worker)
        worker.connection.close()


def _add_up(families: Iterable[Metric]) -> list[Metric]:
    """One family for each name, with the sum of each series. A gauge that all workers share has their maximum."""
    totals: dict[str, Metric] = {}
    values: dict[tuple[str, str, frozenset[tuple[str, str]]], float] = {}
    for family in families:
        totals.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        adds_up = family.type != "gauge" or family.name in _GAUGES_THAT_ADD_UP
        for sample in family.samples:
            # To Prometheus a label that is empty is the same as one that is missing.
            labels = frozenset((label, text) for label, text in sample.labels.items() if text)
            series = (family.name, sample.name, labels)
            before = values.get(series, 0.0)
            values[series] = before + sample.value if adds_up else max(before, sample.value)
    for (family_name, name, labels), value in values.items():
        totals[family_name].add_sample(name, dict(labels), value)
    return list(totals.values())
