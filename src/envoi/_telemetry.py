"""OpenTelemetry. It is on where the application has loaded its SDK, and is not even imported otherwise."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, Protocol
from weakref import WeakSet

from ._protocol.errors import A2AError, HTTPError

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_MOST_STEP_NAMES = 200  # A name may have an order's number in it, and each would be a series of its own.


class Metric(Enum):
    """Each has its name, its kind of instrument, its unit and its description."""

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


class Measured(Protocol):
    def gauges(self) -> tuple[Mapping[str, str], Mapping[Metric, float]]:
        """Attributes, and a value for each gauge."""


def current() -> "Telemetry | None":
    return _only() if "opentelemetry.sdk.trace" in sys.modules or "opentelemetry.sdk.metrics" in sys.modules else None


class Telemetry:
    def __init__(self) -> None:
        from opentelemetry import context, metrics, propagate, trace

        self.measured: WeakSet[Measured] = WeakSet()
        self._trace, self._propagate, self._observation = trace, propagate, metrics.Observation
        self._context = context
        self._tracer = trace.get_tracer("envoi")
        self._recorders: dict[Metric, list[Callable[[float, Mapping[str, str]], None]]] = {each: [] for each in Metric}
        self._step_names: set[str] = set()
        self.report_to(metrics.get_meter("envoi"))

    def report_to(self, meter: Any) -> None:
        """Give every metric to this meter too."""
        for metric in Metric:
            name, kind, unit, description = metric.value
            if kind == "gauge":
                meter.create_observable_gauge(name, [functools.partial(self._observe, metric)], unit, description)
            elif kind == "counter":
                self._recorders[metric].append(meter.create_counter(name, unit, description).add)
            else:
                made = meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=_SECONDS)
                self._recorders[metric].append(made.record)

    def record(self, metric: Metric, value: float, attributes: Mapping[str, str]) -> None:
        """Add to a counter or a histogram."""
        for recorder in self._recorders[metric]:
            recorder(value, attributes)

    def step_label(self, name: str) -> str:
        """What stands for a step's name in a metric."""
        if len(self._step_names) < _MOST_STEP_NAMES:
            self._step_names.add(name)
        return name if name in self._step_names else "other"

    @contextlib.contextmanager
    def span(
        self, name: str, kind: str, attributes: Mapping[str, Any], parent: Mapping[str, str] | None
    ) -> Iterator[Any]:
        """`parent` are the headers that a request came with. An exception's text is left out: it may quote a secret."""
        with (
            self._within(parent),
            self._tracer.start_as_current_span(
                name,
                None,
                self._trace.SpanKind[kind],
                attributes,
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
                if kind == "SERVER" and isinstance(error, A2AError) and error._http_status < 500:
                    span.set_attribute("error.type", _kind_of(error))
                else:
                    self.fail(span, _kind_of(error))
                raise

    @contextlib.contextmanager
    def _within(self, headers: Mapping[str, str] | None) -> Iterator[None]:
        """Makes the caller's span and baggage current. Which headers carry them is the global propagator's choice."""
        if headers is None:
            yield
            return
        own = self._trace.get_current_span()
        context = self._propagate.extract(headers)
        callers = self._trace.get_current_span(context).get_span_context()
        # A host's own instrumentation may have begun a span for this request already, which is then the parent.
        is_hosts = getattr(own, "kind", None) is self._trace.SpanKind.SERVER and getattr(own, "parent", None) == callers
        if is_hosts or not callers.is_valid:
            context = self._trace.set_span_in_context(own, context)
        token = self._context.attach(context)
        try:
            yield
        finally:
            self._context.detach(token)

    def fail(self, span: Any, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._trace.StatusCode.ERROR)

    def inject(self, headers: dict[str, str]) -> None:
        self._propagate.inject(headers)

    def inject_trace(self, headers: dict[str, str]) -> None:
        """The current span without any baggage, whichever headers the propagator would put that in."""
        span = self._trace.set_span_in_context(self._trace.get_current_span(), self._context.Context())
        self._propagate.inject(headers, span)

    def timer(self) -> Callable[[Mapping[str, str], Exception | None], None]:
        began = time.perf_counter()

        def record(attributes: Mapping[str, str], error: Exception | None) -> None:
            failure = {} if error is None else {"error.type": _kind_of(error)}
            self.record(Metric.REQUEST_DURATION, time.perf_counter() - began, {**attributes, **failure})

        return record

    def _observe(self, metric: Metric, options: object) -> list[Any]:
        readings = [each.gauges() for each in list(self.measured)]
        return [self._observation(values[metric], attributes) for attributes, values in readings]


def as_agent_invocation(agent: str, context_id: str) -> dict[str, str]:
    """The attributes by which tools that follow OpenTelemetry's conventions for generative AI know an agent's span."""
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent, "gen_ai.conversation.id": context_id}


def _kind_of(error: Exception) -> str:
    if type(error) is A2AError and error.code != A2AError.code:  # a handler's own code, which has no name
        return str(error.code)
    return error._reason if isinstance(error, A2AError) and error.code > -32100 else type(error).__name__


_only = functools.cache(Telemetry)
