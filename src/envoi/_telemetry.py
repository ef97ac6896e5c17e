"""OpenTelemetry. It is on where the application has loaded its SDK, and is not even imported otherwise."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol
from weakref import WeakSet

from ._protocol.errors import A2AError

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_GAUGES = {
    "envoi.turns.running": "Handlers that are running",
    "envoi.turns.waiting": "Turns that wait for room",
    "envoi.webhooks.backlog": "Webhooks with events to deliver",
}


class Measured(Protocol):
    def gauges(self) -> tuple[Mapping[str, str], Mapping[str, int]]:
        """Attributes, and a value for each gauge."""


def current() -> "Telemetry | None":
    return _only() if "opentelemetry.sdk.trace" in sys.modules or "opentelemetry.sdk.metrics" in sys.modules else None


class Telemetry:
    def __init__(self) -> None:
        from opentelemetry import metrics, propagate, trace

        self.measured: WeakSet[Measured] = WeakSet()
        self._trace, self._propagate, self._observation = trace, propagate, metrics.Observation
        self._tracer, meter = trace.get_tracer("envoi"), metrics.get_meter("envoi")
        self._requests = meter.create_histogram(
            "envoi.request.duration",
            "s",
            "Until the answer, or a stream's start",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.recoveries = meter.create_counter("envoi.recoveries", description="Turns taken up after a crash or a stop")
        for name, description in _GAUGES.items():
            meter.create_observable_gauge(name, [functools.partial(self._observe, name)], description=description)

    @contextlib.contextmanager
    def span(
        self, name: str, kind: str, attributes: Mapping[str, str], parent: Mapping[str, str] | None
    ) -> Iterator[Any]:
        """`parent` are the headers that a request came with. An exception's text is left out: it may quote a secret."""
        context = self._propagate.extract(parent) if parent is not None and "traceparent" in parent else None
        with self._tracer.start_as_current_span(
            name, context, self._trace.SpanKind[kind], attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Exception as error:
                self.fail(span, _kind_of(error))
                raise

    def fail(self, span: Any, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._trace.StatusCode.ERROR)

    def inject(self, headers: dict[str, str]) -> None:
        self._propagate.inject(headers)

    def timer(self) -> Callable[[Mapping[str, str], Exception | None], None]:
        began = time.perf_counter()

        def record(attributes: Mapping[str, str], error: Exception | None) -> None:
            failure = {} if error is None else {"error.type": _kind_of(error)}
            self._requests.record(time.perf_counter() - began, {**attributes, **failure})

        return record

    def _observe(self, name: str, options: object) -> list[Any]:
        readings = [each.gauges() for each in list(self.measured)]
        return [self._observation(values[name], attributes) for attributes, values in readings]


def _kind_of(error: Exception) -> str:
    return error._reason if isinstance(error, A2AError) and error.code > -32100 else type(error).__name__


_only = functools.cache(Telemetry)
