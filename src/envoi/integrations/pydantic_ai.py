"""A Pydantic AI agent as an A2A agent. It needs the `pydantic-ai` extra.

A task is one run of the agent, or several if tool calls need approval: a run stops at those, the caller is asked, and
the next run goes on with the answers. Each run is a durable step that records its tool calls. So nothing but the task's
own records is needed to go on after a question, or to give a later task of the context its history.
"""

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
    """Make an Agent that runs `source` for each message, with the earlier ones of its context as history.

    A tool call that needs approval becomes a question, to be answered with yes or no.

    Args:
        source: An agent, or a wrapper around one. Its output is the answer: text, or else a data artifact.
        deps: Makes its dependencies, such as from `ctx.caller`.
        stream: Whether the model's text is streamed before the run has ended. Turn it off if a capability removes
            text that callers must never see. An agent with an output validator is never streamed.
        retries: As for an Agent.
        **card: As for `envoi.agent`. `when_busy` is "queue" by default.
    """
    runner = _Runner(source, deps, stream)

    # The handler has no docstring, since that would become the description on a card without one.
    async def run(ctx: Context) -> AsyncIterator[Any]:
        record = await ctx.step(_STEP, runner.run, ctx, [], None)
        tool_use = record.tool_use
        while record.approvals:
            answers = {call_id: await ctx.ask(question, bool) for call_id, question in record.approvals.items()}
            record = await ctx.step(_STEP, runner.run, ctx, tool_use, answers)
            tool_use = tool_use + record.tool_use
        if record.is_deferred:
            yield TaskStatus.failed("A tool needs a deferred result, which cannot be given here")
        elif record.data:
            yield Part(data=record.data[0])

    if "card" not in card:
        name = card.setdefault("name", source.name or "agent")
        card.setdefault("description", source.description or name)
    card.setdefault("when_busy", "queue")
    return _decorator(retries=retries, **card)(run)


class _RunRecord(msgspec.Struct, omit_defaults=True):
    """What a run came to, up to its end or until it needed approval. It is a step's result, so a stored format.

    Attributes:
        tool_use: The tool calls and their results, as the JSON of Pydantic AI's messages.
        approvals: The question for each tool call that needs approval, by the call's id.
        is_deferred: Whether a tool call waits for a result from outside, which fails the task.
        data: The output as its only item, unless the output is text.
    """

    tool_use: list[Any] = []
    approvals: dict[str, str] = {}
    is_deferred: bool = False
    data: list[Any] = []


@dataclasses.dataclass
class _Runner:
    """Runs the Pydantic AI agent. Its `run` is the function of each step."""

    source: AbstractAgent[Any, Any]
    deps: Callable[[Context], Any] | None
    stream: bool

    async def run(self, ctx: Context, tool_use: list[Any], answers: dict[str, bool] | None) -> _RunRecord:
        """Begin the task's run or, with `answers`, go on with it after its `tool_use` so far."""
        deps = self.deps(ctx) if self.deps else None
        history = await _history(ctx)
        prompt = _prompt(ctx.message.parts)
        options: dict[str, Any] = {"deps": deps}
        if answers is not None:
            history += [ai.ModelRequest([ai.UserPromptPart(prompt)]), *_load_tool_use(tool_use)]
            options["deferred_tool_results"] = ai.DeferredToolResults(approvals=dict(answers))
        if history:  # Pydantic AI adds its system prompts only to a conversation's first run.
            system_prompts = await self.source.system_prompt_parts(deps=deps, prompt=ctx.text)
            history.insert(0, ai.ModelRequest(system_prompts))

        new_prompt = prompt if answers is None else None
        events = _run_events(self.source, new_prompt, message_history=history, **options)
        result = await self._stream_to_task(ctx, events)
        messages = result.new_messages()
        if new_prompt is not None:
            messages = messages[1:]  # The first is the prompt, which the task has already.
        return _record_of(result.output, messages)

    async def _stream_to_task(self, ctx: Context, events: AsyncGenerator[Any, None]) -> ai.AgentRunResult[Any]:
        """Send the model's text as a draft and each tool call as a progress note, and return the run's result."""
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


def _record_of(output: Any, messages: list[ai.ModelMessage]) -> _RunRecord:
    record = _RunRecord(tool_use=_dump_tool_use(messages))
    if isinstance(output, ai.DeferredToolRequests):
        if output.calls:
            record.is_deferred = True
        else:
            record.approvals = {call.tool_call_id: _approval_question(call) for call in output.approvals}
    elif not isinstance(output, str):
        record.data = [to_jsonable_python(output)]
    return record


async def _run_events(source: AbstractAgent[Any, Any], prompt: Any, **options: Any) -> AsyncGenerator[Any, None]:
    """The events of one run. The model's text is left out if it has yet to be parsed or validated.

    Pydantic AI does not say whether an agent has output validators. It does document that such an agent refuses an
    `output_type` for one run, and it does so before the run begins.
    """
    if _has_text_output(source):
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


def _has_text_output(source: AbstractAgent[Any, Any]) -> bool:
    """Whether the agent's only output is plain text, apart from requests for approvals."""
    kinds = source.output_type if isinstance(source.output_type, list | tuple) else [source.output_type]
    return [kind for kind in kinds if kind is not ai.DeferredToolRequests] == [str]


async def _history(ctx: Context) -> list[ai.ModelMessage]:
    """The messages of the context's completed tasks.

    They are rebuilt from the tasks and their records, so the history is as durable and as private as those are.
    """
    history: list[ai.ModelMessage] = []
    for task in await ctx.conversation():
        if task.status.state is TaskState.COMPLETED:
            history.append(ai.ModelRequest([ai.UserPromptPart(_prompt(task.history[0].parts))]))
            for value in await ctx._turn.step_results(task.id, _STEP):
                history += _load_tool_use(msgspec.json.decode(value, type=_RunRecord).tool_use)
            answer = "".join(_text_of(part) for artifact in task.artifacts for part in artifact.parts)
            history.append(ai.ModelResponse([ai.TextPart(answer)]))
    return history


def _dump_tool_use(messages: list[ai.ModelMessage]) -> list[Any]:
    """The tool calls and their results as JSON. The model's text is left out, since a guardrail may have changed it."""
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


def _load_tool_use(tool_use: list[Any]) -> list[ai.ModelMessage]:
    return ai.ModelMessagesTypeAdapter.validate_json(msgspec.json.encode(tool_use))


def _approval_question(call: ai.ToolCallPart) -> str:
    return f"May I use {call.tool_name} with {json.dumps(call.args_as_dict(), ensure_ascii=False)}?"


def _prompt(parts: Iterable[Part]) -> str | list[ai.UserContent]:
    """A message's parts as a prompt. One that is a single text stays a plain string."""
    content: list[ai.UserContent] = []
    for part in parts:
        if part.raw is None:
            content.append(_text_of(part))
        else:
            content.append(ai.BinaryContent(part.raw, media_type=part.media_type or "application/octet-stream"))
    if len(content) == 1 and isinstance(content[0], str):
        return content[0]
    return content


def _text_of(part: Part) -> str:
    """A part as text for a model. A file's URL is only mentioned: given as a file, Pydantic AI might download it."""
    if part.kind == "data":
        return json.dumps(part.data, ensure_ascii=False)
    return part.text or part.url or ""
