"""Runs an agent with durable calls under OpenTelemetry's SDK, and prints its spans and its steps' metric."""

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


@envoi.agent(direct_replies=True)
async def child(ctx):
    return envoi.Message(parts=[envoi.Part(text="hi")])


def own_work():
    with trace.get_tracer("user").start_as_current_span("own work"):
        return ["a"]


@envoi.agent
async def parent(ctx):
    if ctx.text == "many":
        await asyncio.gather(*(ctx.step(f"order {number}", int) for number in range(300)))
        return
    await ctx.step("load", own_work)
    async for word in ctx.stream("words", own_work):
        yield word
    await ctx.call(child, "go")
    await ctx.ask("Sure?")
    await ctx.step("pay", int, "secret")


async def main():
    async with envoi.Client(server := envoi.Server(parent)) as client, envoi.Client(envoi.Server(child)) as direct:
        await client.send("yes", task_id=(await client.send("go")).task.id)
        traced = list(spans.get_finished_spans())
        await client.send("many")
        await direct.send("go")
    await server.stop()
    names = {span.context.span_id: span.name for span in traced}
    shown = [[names[span.parent.span_id], span.name, span.status.is_ok] for span in traced if span.parent]
    (scope,) = [
        each for each in reader.get_metrics_data().resource_metrics[0].scope_metrics if each.scope.name == "envoi"
    ]
    points = {each.name: each.data.data_points for each in scope.metrics}
    steps = {point.attributes["envoi.step"]: point.count for point in points["envoi.step.duration"]}
    ended = sum(point.value for point in points["envoi.tasks.ended"])
    print(json.dumps({"spans": shown, "steps": steps, "ended": ended, "text": [span.to_json() for span in traced]}))


asyncio.run(main())
