"""A Pydantic AI agent as an A2A agent."""

import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any, Unpack

import msgspec

from .. import _extras
from .._agents.agent import Agent, AgentOptions
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._agents.executor import TaskUpdater
from .._protocol.content import Part
from .._protocol.tasks import TaskState, TaskStatus
from ._draft import Draft

_extras.require("pydantic-ai")

import pydantic_ai as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_core import to_jsonable_python

__all__ = ["agent"]

_STEP = "pydantic-ai"
_TEXT_OR_REQUESTS: Any = [str, ai.DeferredToolRequests]  # Without the second, a tool that needs approval is an error.


def agent(
    source: AbstractAgent[Any, Any],
    *,
    deps: Callable[[Context], Any] | None = None,
    stream: bool = True,
    retries: int = 0,
    **card: Unpack[AgentOptions],
) -> Agent:
    """An Agent that runs `source` for each message, with the earlier ones of its context as history.

    A tool call that needs approval becomes a question, to be answered with yes or no.

    Args:
        source: An agent, or a wrapper around one. Its output is the answer: text, or else a data artifact.
        deps: Makes its dependencies, such as from `ctx.caller`.
        stream: Whether the model's text is streamed before the run has ended. Turn it off if a capability removes
            text that callers must never see. An agent with an output validator is never streamed.
        retries: As for an Agent.
        **card: As for `envoi.agent`. `when_busy` is "queue".
    """

    async def run(ctx: Context) -> AsyncIterator[Any]:
        stretch = await ctx.step(_STEP, runner.run, ctx, [], None)
        tool_use = stretch.tool_use
        while stretch.approvals:
            answers = {call_id: await ctx.ask(question, bool) for call_id, question in stretch.approvals.items()}
            stretch = await ctx.step(_STEP, runner.run, ctx, tool_use, answers)
            tool_use = tool_use + stretch.tool_use
        if stretch.is_deferred:
            yield TaskStatus.failed("A tool needs a deferred result, which cannot be given here")
        elif stretch.data:
            yield Part(data=stretch.data[0])

    runner = _Runner(source, deps, stream)
    if "card" not in card:
        name = card.setdefault("name", source.name or "agent")
        card.setdefault("description", source.description or name)
    card.setdefault("when_busy", "queue")
    return _decorator(retries=retries, **card)(run)


class _Stretch(msgspec.Struct, omit_defaults=True):
    """What a run came to, up to its end or until it needed approval. It is a step's result, so a stored format."""

    tool_use: list[Any] = []  # Pydantic AI's messages as JSON.
    approvals: dict[str, str] = {}  # The question for each tool call, by its id.
    is_deferred: bool = False
    data: list[Any] = []  # The output, unless that is text.


@dataclasses.dataclass
class _Runner:
    source: AbstractAgent[Any, Any]
    deps: Callable[[Context], Any] | None
    stream: bool

    async def run(self, ctx: Context, tool_use: list[Any], answers: dict[str, bool] | None) -> _Stretch:
        """Begin the task's run or, with `answers`, go on with it after its `tool_use` so far."""
        given = self.deps(ctx) if self.deps else None
        history, prompt = await _history(ctx), _prompt(ctx.message.parts)
        options: dict[str, Any] = {"deps": given}
        if answers is not None:
            history += [ai.ModelRequest([ai.UserPromptPart(prompt)]), *_messages_in(tool_use)]
            options["deferred_tool_results"] = ai.DeferredToolResults(approvals=dict(answers))
        if history:  # It adds its system prompts only to a conversation's first run.
            history.insert(0, ai.ModelRequest(await self.source.system_prompt_parts(deps=given, prompt=ctx.text)))
        events = _events(self.source, prompt if answers is None else None, message_history=history, **options)
        result = await self._show(ctx, events)
        stretch = _Stretch(tool_use=_tool_use_in(result.new_messages()[1 if answers is None else 0 :]))
        if isinstance(result.output, ai.DeferredToolRequests):
            stretch.is_deferred = bool(result.output.calls)
            if not stretch.is_deferred:
                stretch.approvals = {call.tool_call_id: _question(call) for call in result.output.approvals}
        elif not isinstance(result.output, str):
            stretch.data = [to_jsonable_python(result.output)]
        return stretch

    async def _show(self, ctx: Context, events: AsyncGenerator[Any, None]) -> ai.AgentRunResult[Any]:
        with Draft(ctx, stream=self.stream) as draft:
            async with contextlib.aclosing(events):
                async for event in events:
                    match event:
                        case ai.PartStartEvent(part=ai.TextPart(content=text)):
                            await draft.extend(text)
                        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                            await draft.extend(text)
                        case ai.ModelResponseRejectedEvent():
                            await draft.revise("")
                        case ai.FunctionToolCallEvent():
                            await draft.revise("")  # What a model says before it calls a tool is not the output.
                            await TaskUpdater(ctx._turn).start_work(f"Using {event.part.tool_name}")
                        case ai.AgentRunResultEvent():
                            result: ai.AgentRunResult[Any] = event.result
            draft.finish(result.output if isinstance(result.output, str) else "")
        return result


async def _events(source: AbstractAgent[Any, Any], prompt: Any, **options: Any) -> AsyncGenerator[Any, None]:
    """The events of one run. The model's text is left out if it has yet to be parsed or validated.

    Pydantic AI does not say whether an agent has output validators. It does document that such an agent refuses an
    `output_type` for one run, and it does so before the run begins.
    """
    kinds = source.output_type if isinstance(source.output_type, list | tuple) else [source.output_type]
    if [each for each in kinds if each is not ai.DeferredToolRequests] == [str]:
        has_begun = False
        try:
            async with source.run_stream_events(prompt, output_type=_TEXT_OR_REQUESTS, **options) as events:
                async for event in events:
                    has_begun = True
                    yield event
            return
        except ai.UserError as error:
            if has_begun or "validator" not in error.message:
                raise
    async with source.run_stream_events(prompt, **options) as events:
        async for event in events:
            if not isinstance(event, ai.PartStartEvent | ai.PartDeltaEvent):
                yield event


async def _history(ctx: Context) -> list[ai.ModelMessage]:
    """From the tasks and their records, so it is as durable and as private as they are."""
    history: list[ai.ModelMessage] = []
    for task in await ctx.conversation():
        if task.status.state is TaskState.COMPLETED:
            history.append(ai.ModelRequest([ai.UserPromptPart(_prompt(task.history[0].parts))]))
            for value in await ctx._turn.step_results(task.id, _STEP):
                history += _messages_in(msgspec.json.decode(value, type=_Stretch).tool_use)
            said = "".join(_words(part) for artifact in task.artifacts for part in artifact.parts)
            history.append(ai.ModelResponse([ai.TextPart(said)]))
    return history


def _tool_use_in(messages: list[ai.ModelMessage]) -> list[Any]:
    """The calls and their results, without the model's text. A guardrail may have changed that since."""
    kept: list[ai.ModelMessage] = []
    is_after_calls = True  # A run that goes on after approvals begins with their results.
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            is_after_calls = bool(message.tool_calls)
            parts = [part for part in message.parts if not isinstance(part, ai.TextPart)]
            message = dataclasses.replace(message, parts=parts)
        if is_after_calls:
            kept.append(message)
    as_json: list[Any] = ai.ModelMessagesTypeAdapter.dump_python(kept, mode="json")
    return as_json


def _messages_in(tool_use: list[Any]) -> list[ai.ModelMessage]:
    return ai.ModelMessagesTypeAdapter.validate_json(msgspec.json.encode(tool_use))


def _question(call: ai.ToolCallPart) -> str:
    return f"May I use {call.tool_name} with {json.dumps(call.args_as_dict(), ensure_ascii=False)}?"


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
