"""Calls a chain of two agents with OpenTelemetry's SDK set up, and prints the spans and the metrics."""

import asyncio
import json

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import envoi

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))


@envoi.agent(retries=1)
async def last(ctx):
    if ctx.text == "hang":
        await asyncio.Event().wait()
    with trace.get_tracer("user").start_as_current_span("own work"):
        pass
    for _ in range(800):
        yield "x"


def measured():
    found = (each for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics for each in scope.metrics)
    return {
        each.name: [
            [dict(point.attributes), getattr(point, "value", None) or getattr(point, "count", 0)]
            for point in each.data.data_points
        ]
        for each in found
    }


async def main():
    options = {
        "store": "sqlite:///tasks.db",
        "grace_period": 0,
        "max_running_turns": 1,
        "allow_webhooks_to": "127.0.0.1",
    }
    back = envoi.Server(last, **options)
    front = envoi.Server(envoi.RemoteAgent(await back.start(port=0, grpc_port=0), name="front", binding="GRPC"))
    async with envoi.Client(await front.start(port=0)) as client:
        with trace.get_tracer("user").start_as_current_span("root"):
            assert len([update async for update in client.stream("go")]) > 800
    await front.stop()
    traced = list(spans.get_finished_spans())

    async with envoi.Client(back.url) as client:
        await asyncio.gather(client.get_task("missing"), return_exceptions=True)
        await client.send("hang", wait=False)
        await client.send("hang", wait=False, webhook=f"{back.url}/no-such-route")
        await client.send("hang", wait=False)
    await back.stop()
    await back.start(port=0)
    async with envoi.Client(back.url) as client:
        running = await anext(client.list_tasks(state=envoi.TaskState.WORKING))
        await client.cancel_task(running.id)
    while not (now := measured())["envoi.webhooks.backlog"][0][1]:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await back.stop()
    names = {span.context.span_id: f"{span.kind.name} {span.name}" for span in traced}
    edges = [[names[span.parent.span_id], names[span.context.span_id]] for span in traced if span.parent]
    print(json.dumps({"traces": len({span.context.trace_id for span in traced}), "edges": edges, "metrics": now}))


asyncio.run(main())
