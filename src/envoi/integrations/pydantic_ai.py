"""A Pydantic AI agent as an A2A agent."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from .. import _extras
from .._agents.agent import Agent
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._protocol.content import Part
from .._protocol.tasks import Task, TaskState, TaskStatus

_extras.require("pydantic-ai")

import pydantic_ai as ai
from pydantic_core import to_jsonable_python

__all__ = ["agent"]


def agent(source: ai.Agent[Any, Any], *, deps: Callable[[Context], Any] | None = None, **card: Any) -> Agent:
    """An Agent that runs `source` for each message, with the earlier ones of its context as history.

    Args:
        source: Its text is streamed, and any other output is a data artifact.
        deps: Makes its dependencies, such as from `ctx.caller`.
        **card: As for `envoi.agent`.
    """

    async def run(ctx: Context) -> AsyncIterator[Any]:
        given = deps(ctx) if deps else None
        history = list(_history(await ctx.conversation()))
        if history:  # it adds its system prompts only to a conversation's first run
            history.insert(0, ai.ModelRequest(await source.system_prompt_parts(deps=given, prompt=ctx.text)))
        # With a validator or another output type, the model's text is still to be checked, and may be changed.
        streams, has_spoken = source.output_type is str and not source._output_validators, False
        async with source.run_stream_events(_prompt(ctx.message.parts), message_history=history, deps=given) as events:
            async for event in events:
                match event:
                    case ai.PartStartEvent(part=ai.TextPart(content=text)) if streams:
                        yield "\n\n" * has_spoken + text
                        has_spoken = True
                    case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)) if streams:
                        yield text
                    case ai.FunctionToolCallEvent():
                        yield TaskStatus.working(f"Using {event.part.tool_name}")
                    case ai.AgentRunResultEvent() if isinstance(event.result.output, ai.DeferredToolRequests):
                        yield TaskStatus.failed(
                            "A tool needs approval or a deferred result, which cannot be given here"
                        )
                    case ai.AgentRunResultEvent() if not streams:
                        output = event.result.output
                        yield output if isinstance(output, str) else Part(data=to_jsonable_python(output))

    name = card.get("name") or source.name or "agent"
    named: dict[str, Any] = {} if "card" in card else {"name": name, "description": source.description or name}
    return _decorator(**named | card)(run)


def _history(tasks: list[Task]) -> Iterator[ai.ModelMessage]:
    """From the tasks themselves, so it is as durable and as private as they are."""
    for task in tasks:
        if task.status.state is TaskState.COMPLETED:
            said = "".join(_words(part) for artifact in task.artifacts for part in artifact.parts)
            yield ai.ModelRequest([ai.UserPromptPart(_prompt(task.history[0].parts))])
            yield ai.ModelResponse([ai.TextPart(said)])


def _prompt(parts: Iterable[Part]) -> str | list[ai.UserContent]:
    content = [
        _words(part)
        if part.raw is None
        else ai.BinaryContent(part.raw, media_type=part.media_type or "application/octet-stream")
        for part in parts
    ]
    return content[0] if len(content) == 1 and isinstance(content[0], str) else list(content)


def _words(part: Part) -> str:
    """A file's URL is only mentioned: as a file, Pydantic AI might download it."""
    return json.dumps(part.data, ensure_ascii=False) if part.kind == "data" else part.text or part.url or ""
