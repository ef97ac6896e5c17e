"""A compiled LangGraph graph as an agent. It needs the `langgraph` extra.

Each context is a thread of the graph, and each turn one run of it. An interrupt becomes the task's question, and the
answer resumes the graph. The graph's checkpoints and the task are stored apart, so a crash may leave the graph ahead.
A turn therefore notes where the graph stands before it runs. A rerun that finds it elsewhere lets it go on from there,
and does not give it the input again.
"""

import base64
import contextlib
import dataclasses
import json
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, Unpack

from .. import _extras
from .._agents.agent import Agent, AgentOptions
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._protocol.content import Artifact, Part
from .._protocol.errors import InvalidParamsError
from .._protocol.tasks import TaskStatus
from ._draft import Draft

_extras.require("langgraph")

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot
from pydantic_core import to_jsonable_python

from ._langgraph.threads import (
    TASK_KEY,
    Start,
    awaits_input,
    first_checkpoints,
    original_task_id,
    saved_state,
    start_of_task,
    task_of,
)
from ._langgraph.transcript import Path, Transcript, ai_message_ids, join_messages

__all__ = ["agent", "thread_id"]

_FromContext = Callable[[Context], Any]

_RETRIES_WITH_CHECKPOINTER = 3
_OVERTAKEN = "A later task of this context has moved the conversation on. Send this one again."


def agent(
    graph: Pregel[Any, Any, Any, Any],
    *,
    input: Callable[[Context], Any] | None = None,
    context: Callable[[Context], Any] | None = None,
    stream: bool = True,
    retries: int | None = None,
    **card: Unpack[AgentOptions],
) -> Agent:
    """Make an Agent that runs the graph for each message. Its answer is what the graph's state holds at the end.

    Args:
        graph: The compiled graph. With a checkpointer it remembers, can be interrupted, and resumes after a crash.
        input: Makes the graph's input. By default it is a human message or, if it keeps no `messages`, `ctx.data`.
        context: Makes the value of the graph's `context_schema` for each turn, such as from `ctx.caller`.
        stream: Whether text is streamed while the graph runs. Turn it off if a later node removes text that callers
            must never see.
        retries: As for an Agent. By default it is 3 with a checkpointer, and else 0.
        **card: As for `envoi.agent`. `when_busy` is "queue" by default.
    """
    if retries is None:
        retries = _RETRIES_WITH_CHECKPOINTER if graph.checkpointer else 0
    if "card" not in card:
        name = card.setdefault("name", graph.name)
        card.setdefault("description", name)
    card.setdefault("when_busy", "queue")
    bridge = _Bridge(graph, input, context, stream)
    new_agent = _decorator(retries=retries, **card)(bridge.run)
    bridge.agent_name = new_agent.card.name
    return new_agent


def thread_id(agent_name: str, context_id: str, caller_id: str = "", tenant: str = "") -> str:
    """Return the id of the LangGraph thread that a context runs on, such as to read its state.

    Callers choose their context ids, so a thread that went by that id alone would let them into each other's.

    Args:
        agent_name: The name on the agent's card.
        context_id: The context's id.
        caller_id: The id of its caller. It is empty for an anonymous one.
        tenant: Its tenant, if it has one.
    """
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([agent_name, caller_id, tenant, context_id])))


@dataclasses.dataclass
class _Outcome:
    """What a run of the graph has come to, apart from its text.

    Attributes:
        written: The keys of the state that the task has written.
        values: The graph's latest state.
        is_paused: Whether it has stopped at an interrupt or a breakpoint.
        interrupts: What it asks. A pause at a breakpoint has none.
    """

    written: set[str]
    values: Any = None
    is_paused: bool = False
    interrupts: list[Any] = dataclasses.field(default_factory=list)

    def update(self, mode: str, item: Any) -> None:
        """Take an event of the graph itself, as opposed to a subgraph's."""
        if mode == "updates" and "__interrupt__" in item:
            self.is_paused = True
            self.interrupts.extend(item["__interrupt__"])
        elif mode == "updates":
            for writes in item.values():
                if isinstance(writes, dict):
                    self.written.update(writes)
        elif mode == "values" and not _is_interrupted(item):
            self.values = item


class _Bridge:
    """Runs the turns of one graph.

    What it keeps in `ctx.state` is a stored format:
        began: Where the graph stood before this turn.
        paused_at: Where it stood when the turn before ended.
        asked: The id of the interrupt that this turn answers.
        said: The ids of the AI messages from before this turn.
        artifacts: For the text of each earlier turn of the task, the ids of the messages in it.
        held: The ids of the messages that earlier turns of the task held back, since it does not stream.
        written: The keys of the graph's state that the task has written.
    """

    agent_name = ""

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        make_input: _FromContext | None,
        make_context: _FromContext | None,
        stream: bool,
    ) -> None:
        self._graph = graph
        self._has_messages = "messages" in graph.channels
        # An output schema may keep the messages private.
        self._outputs_messages = self._has_messages and "messages" in graph.output_channels
        self._make_input = make_input
        self._make_context = make_context
        self._stream = stream

    # This is the agent's handler. It has no docstring, since that would become the description on a card without one.
    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        thread = thread_id(self.agent_name, ctx.context_id, ctx.caller.id, ctx.tenant)
        task_id = await original_task_id(ctx)
        config = RunnableConfig(configurable={"thread_id": thread}, metadata={TASK_KEY: task_id})
        start = Start(None, [])
        crashed = None  # If an earlier attempt got the graph going, this is where it stopped.
        if self._graph.checkpointer:
            now = await saved_state(self._graph, config)
            if await self._is_under_way(ctx, now, task_id):
                crashed = now
            if crashed is None and "asked" not in ctx.state:
                start = await start_of_task(self._graph, now, ctx)
            elif task_of(now) != task_id:
                yield TaskStatus.failed(_OVERTAKEN)
        is_rerun = crashed is not None
        graph_input = None if is_rerun else self._graph_input(ctx, start.messages)

        transcript = await self._new_transcript(ctx, crashed)
        outcome = _Outcome(written=set(ctx.state.get("written", ())))
        with Draft(ctx, stream=self._stream) as draft:
            async with contextlib.aclosing(self._run_graph(ctx, graph_input, config, start)) as events:
                async for path, mode, item in events:
                    if mode == "custom":
                        yield TaskStatus.working(_text_or_data(item))
                    elif not path:
                        outcome.update(mode, item)
                    if self._outputs_messages:
                        await _update_text(draft, transcript, outcome, path, mode, item)
            paused = await self._paused_state(config) if outcome.is_paused else None
            if paused is not None and self._outputs_messages:
                transcript.update_from_paused(paused)
            _correct_earlier_turns(ctx, transcript.messages())
            if paused is None or self._stream:
                draft.finish(transcript.text)

        if paused is not None:
            ctx.state = self._state_for_next_turn(ctx, outcome, transcript, draft)
            ctx.state["paused_at"] = await self._position(await saved_state(self._graph, config))
            yield TaskStatus.input_required(_question(outcome.interrupts, paused))
        written = None if is_rerun else outcome.written
        data = self._data_output(outcome.values, written)
        if data is not None:
            yield Part(data=to_jsonable_python(data))

    async def _new_transcript(self, ctx: Context, crashed: StateSnapshot | None) -> Transcript:
        earlier = set(ctx.state.get("said", ()))
        if crashed is not None and "asked" not in ctx.state:  # The input may have AI messages, such as examples.
            _, with_input = await first_checkpoints(self._graph, crashed)
            earlier |= ai_message_ids(with_input.values)
        return Transcript(earlier, ctx.state.get("held", ()), rerun=crashed is not None)

    def _state_for_next_turn(
        self, ctx: Context, outcome: _Outcome, transcript: Transcript, draft: Draft
    ) -> dict[str, Any]:
        state: dict[str, Any] = {
            "asked": outcome.interrupts[0].id if outcome.interrupts else None,
            "said": sorted({*ctx.state["said"], *transcript.messages()}),
            "artifacts": ctx.state.get("artifacts", {}),
            "written": sorted(outcome.written),
        }
        if self._stream:
            state["artifacts"][draft.artifact_id] = list(transcript.new_messages())
        else:
            state["held"] = list(transcript.new_messages())
        return state

    def _run_graph(self, ctx: Context, graph_input: Any, config: RunnableConfig, start: Start) -> Any:
        """The events of one run, each as the path of its graph, its stream mode and its item."""
        if start.checkpoint_id is not None:
            config = config | {"configurable": config["configurable"] | {"checkpoint_id": start.checkpoint_id}}
        return self._graph.astream(
            graph_input,
            config,
            context=self._make_context(ctx) if self._make_context else None,
            stream_mode=["messages", "custom", "updates", "values"],
            subgraphs=True,
            durability="sync" if self._graph.checkpointer else None,
        )

    async def _is_under_way(self, ctx: Context, now: StateSnapshot, task_id: str) -> bool:
        """Whether an earlier attempt got the graph going. The graph's checkpoints alone decide.

        A first attempt stores the position that later ones compare with.
        """
        position = await self._position(now)
        if "began" not in ctx.state and task_id != ctx.task_id and task_of(now) == task_id:
            # A retry has the state that the failed turn began with, and the graph may have gone on since.
            ctx.state |= {"began": ctx.state.get("paused_at"), "said": ctx.state.get("said", [])}
        elif "began" not in ctx.state:
            said = {*ctx.state.get("said", ()), *ai_message_ids(now.values)}
            ctx.state |= {"began": position, "said": sorted(said)}
            await ctx.checkpoint()
        if awaits_input(now) and task_of(now) == task_id:  # Nothing has run, so it can as well begin again.
            return False
        return bool(position != ctx.state["began"])

    async def _position(self, state: StateSnapshot) -> list[Any]:
        """Where a graph stands: its checkpoint's id, how many answers it has taken since, and each subgraph's position.

        The answers count because one that a node took makes no checkpoint. Given again, it would answer the next
        question.
        """
        assert isinstance(self._graph.checkpointer, BaseCheckpointSaver)
        saved = await self._graph.checkpointer.aget_tuple(state.config)
        checkpoint_id = None
        answers = 0
        if saved is not None:
            checkpoint_id = saved.checkpoint["id"]
            answers = sum(len(value) for _, channel, value in saved.pending_writes or () if channel == "__resume__")
        subgraphs = [await self._position(task.state) for task in state.tasks if isinstance(task.state, StateSnapshot)]
        return [checkpoint_id, answers, *subgraphs]

    def _graph_input(self, ctx: Context, carried_over: list[Any]) -> Any:
        """What to run the graph with: the answer to its interrupt, or new input after the messages `carried_over`."""
        if "asked" in ctx.state:
            return _resume_command(ctx)
        if self._make_input is not None:
            graph_input = self._make_input(ctx)
        elif self._has_messages:
            graph_input = {"messages": [_human_message(ctx)]}
        elif ctx.data is None:
            raise InvalidParamsError("This agent takes its input as a data part")
        else:
            return ctx.data
        if carried_over and isinstance(graph_input, dict) and "messages" in graph_input:
            messages = graph_input["messages"]
            if not isinstance(messages, list):
                messages = [messages]
            return graph_input | {"messages": [*carried_over, *messages]}
        return graph_input

    async def _paused_state(self, config: RunnableConfig) -> StateSnapshot:
        if not self._graph.checkpointer:
            raise RuntimeError("The graph was interrupted, and cannot go on: compile it with a checkpointer")
        return await self._graph.aget_state(config, subgraphs=True)

    def _data_output(self, values: Any, written: set[str] | None) -> Any:
        """The value of the task's data artifact, or None.

        The state of a graph with messages is private, but for its declared output or its `structured_response`. Those
        count only if this task has `written` them. That is None in a rerun, which cannot tell.
        """
        outputs = self._graph.output_channels
        if isinstance(outputs, str) or values is None:
            return values
        result = {name: values[name] for name in outputs if name in values and name != "messages"}
        if not self._has_messages:
            return result
        if written is not None:
            result = {name: value for name, value in result.items() if name in written}
        has_output_schema = outputs != self._graph.stream_channels
        if "structured_response" in result or not has_output_schema:
            return result.get("structured_response")
        return result or None


async def _update_text(
    draft: Draft, transcript: Transcript, outcome: _Outcome, path: Path, mode: str, item: Any
) -> None:
    """Bring the transcript and the draft up to date with one event of the graph."""
    if mode == "messages":
        message, origin = item
        await draft.extend(transcript.add_token(path, message, origin))
    elif mode == "values" and not outcome.is_paused and not _is_interrupted(item):
        transcript.update_state(path, item)
        await draft.revise(transcript.text)


def _is_interrupted(values: Any) -> bool:
    """Whether a state was sent for an interrupt. That is in mid-step, so it lacks what the step's subgraphs said."""
    return isinstance(values, dict) and "__interrupt__" in values


def _correct_earlier_turns(ctx: Context, messages: dict[str, str]) -> None:
    """Update the text of the task's earlier turns. After a question, the graph may change what it said before it."""
    for artifact_id, message_ids in ctx.state.get("artifacts", {}).items():
        text = join_messages(messages.get(message_id, "") for message_id in message_ids)
        stored = ctx._turn.artifact(artifact_id)
        if stored is not None and stored.text != text:
            corrected = Artifact(artifact_id=artifact_id, parts=[Part(text=text)])
            ctx._turn.add_artifact(corrected, append=False, last_chunk=True)


def _question(interrupts: list[Any], paused: StateSnapshot) -> str | Part:
    if interrupts:
        return _text_or_data(interrupts[0].value)
    return f"Paused before {', '.join(paused.next)}. Any message goes on with that. To stop here, cancel the task."


def _resume_command(ctx: Context) -> Command[Any] | None:
    """The input that answers the graph's interrupt. After a breakpoint it is None, which just goes on."""
    interrupt_id = ctx.state["asked"]
    if not interrupt_id:
        return None
    answer = ctx.text if ctx.data is None else ctx.data
    return Command(resume={interrupt_id: answer})


def _human_message(ctx: Context) -> HumanMessage:
    parts = ctx.message.parts
    if all(part.kind == "text" for part in parts):
        return HumanMessage(ctx.text)
    return HumanMessage([_content_block(part) for part in parts])


def _content_block(part: Part) -> dict[str, Any]:
    """A part as one of LangChain's content blocks. Data goes as the text of its JSON."""
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    if part.kind == "data":
        return {"type": "text", "text": json.dumps(part.data, ensure_ascii=False)}
    kind, _, _ = part.media_type.partition("/")
    if kind not in ("image", "audio", "video"):
        kind = "file"
    source = {"url": part.url} if part.raw is None else {"base64": base64.b64encode(part.raw).decode()}
    return {"type": kind, "mime_type": part.media_type or "application/octet-stream", **source}


def _text_or_data(value: Any) -> str | Part:
    return value if isinstance(value, str) else Part(data=to_jsonable_python(value))
