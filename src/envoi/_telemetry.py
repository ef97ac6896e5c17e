"""Traces and metrics, through OpenTelemetry.

Telemetry is on where the application has loaded OpenTelemetry's SDK. Otherwise `current` returns None and OpenTelemetry
is not even imported, which is why `Telemetry` imports its modules itself and keeps them as attributes.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from http import HTTPStatus
from typing import Any, Protocol
from weakref import WeakSet

from ._protocol.errors import A2AError, HTTPError

_HISTOGRAM_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# A step's name may have an order's number in it, and each name would be a series of its own.
_MAX_STEP_NAMES = 200
# The errors that arise in a client have this code or a lower one. They have no `_reason` of their own.
_HIGHEST_CLIENT_CODE = -32100

_Recorder = Callable[[float, Mapping[str, str]], None]


class Metric(Enum):
    """The metrics that Envoi reports. Each value is the name, the kind of instrument, the unit and the description."""

    REQUEST_DURATION = "envoi.request.duration", "histogram", "s", "Until the answer, or a stream's start"
    TURN_DURATION = "envoi.turn.duration", "histogram", "s", "One call of a handler, until it ends or pauses"
    FIRST_OUTPUT = "envoi.turn.time_to_first_output", "histogram", "s", "From a turn's message to its first output"
    STEP_DURATION = "envoi.step.duration", "histogram", "s", "One step or stream, with all its tries"
    TASKS_ENDED = "envoi.tasks.ended", "counter", "", "Tasks that have reached a terminal state"
    RECOVERIES = "envoi.recoveries", "counter", "", "Turns taken up after a crash or a stop"
    WEBHOOK_FAILURES = "envoi.webhooks.failures", "counter", "", "Notifications that could not be delivered"
    TURNS_RUNNING = "envoi.turns.running", "gauge", "", "Handlers that are running"
    TURNS_WAITING = "envoi.turns.waiting", "gauge", "", "Turns that wait for room"
    LONGEST_WAIT = "envoi.turns.longest_wait", "gauge", "s", "The age of the oldest turn that waits for room"
    WEBHOOK_BACKLOG = "envoi.webhooks.backlog", "gauge", "", "Webhooks with events to deliver"


class GaugeSource(Protocol):
    """Something whose gauges are read whenever metrics are collected."""

    def gauges(self) -> tuple[Mapping[str, str], Mapping[Metric, float]]:
        """Return the attributes that tell this source from others, and its value for each gauge."""


def current() -> "Telemetry | None":
    """Return the process's Telemetry, or None if the application has not loaded OpenTelemetry's SDK."""
    if "opentelemetry.sdk.trace" in sys.modules or "opentelemetry.sdk.metrics" in sys.modules:
        return _shared_telemetry()
    return None


class Telemetry:
    """Envoi's tracer and instruments. A process has one, which `current` returns.

    Attributes:
        measured: The sources of the gauges. Each adds and removes itself.
    """

    def __init__(self) -> None:
        from opentelemetry import context, metrics, propagate, trace

        self.measured: WeakSet[GaugeSource] = WeakSet()
        self._context = context
        self._metrics = metrics
        self._propagate = propagate
        self._trace = trace
        self._tracer = trace.get_tracer("envoi")
        self._recorders: dict[Metric, list[_Recorder]] = {metric: [] for metric in Metric}
        self._step_names: set[str] = set()
        self.report_to(metrics.get_meter("envoi"))

    def report_to(self, meter: Any) -> None:
        """Create every metric on this meter, which then gets the same values as the others."""
        for metric in Metric:
            name, kind, unit, description = metric.value
            if kind == "gauge":
                meter.create_observable_gauge(name, [functools.partial(self._observe, metric)], unit, description)
            elif kind == "counter":
                counter = meter.create_counter(name, unit, description)
                self._recorders[metric].append(counter.add)
            else:
                histogram = meter.create_histogram(
                    name, unit, description, explicit_bucket_boundaries_advisory=_HISTOGRAM_BUCKETS_SECONDS
                )
                self._recorders[metric].append(histogram.record)

    def record(self, metric: Metric, value: float, attributes: Mapping[str, str]) -> None:
        """Add to a counter or a histogram."""
        for recorder in self._recorders[metric]:
            recorder(value, attributes)

    def step_label(self, name: str) -> str:
        """Return the label for a step in a metric: its name, or "other" once there are too many names."""
        if len(self._step_names) < _MAX_STEP_NAMES:
            self._step_names.add(name)
        return name if name in self._step_names else "other"

    @contextlib.contextmanager
    def span(
        self, name: str, kind: str, attributes: Mapping[str, Any], parent: Mapping[str, str] | None
    ) -> Iterator[Any]:
        """Run the block in a new span, and note the type of any exception on it.

        An exception's text is left out, since it may quote a secret.

        Args:
            name: The span's name.
            kind: The name of a member of OpenTelemetry's SpanKind, such as "SERVER".
            attributes: The span's first attributes.
            parent: The headers that a request came with, or None to continue the current trace.
        """
        with (
            self._caller_context(parent),
            self._tracer.start_as_current_span(
                name,
                kind=self._trace.SpanKind[kind],
                attributes=attributes,
                record_exception=False,
                set_status_on_exception=False,
            ) as span,
        ):
            try:
                yield span
            except Exception as error:
                if isinstance(error, HTTPError):
                    span.set_attribute("http.response.status_code", error.status_code)
                # By OpenTelemetry's conventions, a server that refuses a wrong request has not failed.
                if kind == "SERVER" and _is_wrong_request(error):
                    span.set_attribute("error.type", _error_type(error))
                else:
                    self.fail(span, _error_type(error))
                raise

    @contextlib.contextmanager
    def _caller_context(self, headers: Mapping[str, str] | None) -> Iterator[None]:
        """Make the caller's span and baggage current. Which headers carry them is the global propagator's choice."""
        if headers is None:
            yield
            return
        current_span = self._trace.get_current_span()
        context = self._propagate.extract(headers)
        remote_parent = self._trace.get_current_span(context).get_span_context()
        # A host's own instrumentation may have begun a span for this request already, which is then the parent.
        is_server_span = getattr(current_span, "kind", None) is self._trace.SpanKind.SERVER
        is_host_span = is_server_span and getattr(current_span, "parent", None) == remote_parent
        if is_host_span or not remote_parent.is_valid:
            context = self._trace.set_span_in_context(current_span, context)
        token = self._context.attach(context)
        try:
            yield
        finally:
            self._context.detach(token)

    def fail(self, span: Any, kind: str) -> None:
        """Mark the span as failed, with `kind` as its `error.type`."""
        span.set_attribute("error.type", kind)
        span.set_status(self._trace.StatusCode.ERROR)

    def inject(self, headers: dict[str, str]) -> None:
        """Add the current span and baggage to the headers."""
        self._propagate.inject(headers)

    def inject_trace(self, headers: dict[str, str]) -> None:
        """Add the current span to the headers, but no baggage, whichever headers the propagator would put that in."""
        only_the_span = self._trace.set_span_in_context(self._trace.get_current_span(), self._context.Context())
        self._propagate.inject(headers, only_the_span)

    def timer(self) -> Callable[[Mapping[str, str], Exception | None], None]:
        """Start timing a request, and return the function that records its duration with its attributes and error."""
        began = time.perf_counter()

        def record(attributes: Mapping[str, str], error: Exception | None) -> None:
            failure = {} if error is None else {"error.type": _error_type(error)}
            self.record(Metric.REQUEST_DURATION, time.perf_counter() - began, {**attributes, **failure})

        return record

    def _observe(self, metric: Metric, options: object) -> list[Any]:
        """Return each source's value of a gauge. OpenTelemetry calls this when it collects metrics."""
        observations = []
        for source in list(self.measured):
            attributes, values = source.gauges()
            observations.append(self._metrics.Observation(values[metric], attributes))
        return observations


_shared_telemetry = functools.cache(Telemetry)


def as_agent_invocation(agent: str, context_id: str) -> dict[str, str]:
    """Return the attributes that mark a span as an agent's, by OpenTelemetry's conventions for generative AI."""
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent, "gen_ai.conversation.id": context_id}


def _is_wrong_request(error: Exception) -> bool:
    """Whether the error is the caller's fault, as an HTTP status below 500 says."""
    return isinstance(error, A2AError) and error._http_status < HTTPStatus.INTERNAL_SERVER_ERROR


def _error_type(error: Exception) -> str:
    """Return the `error.type` of an exception: the protocol's reason if it has one, and else its code or its class."""
    if type(error) is A2AError and error.code != A2AError.code:  # A handler's own code has no name.
        return str(error.code)
    if isinstance(error, A2AError) and error.code > _HIGHEST_CLIENT_CODE:
        return error._reason
    return type(error).__name__
