"""A compiled LangGraph graph as an agent."""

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
    beginning_of_task,
    id_in_the_thread,
    saved_state,
    start_of_task,
    task_of,
)
from ._langgraph.transcript import Transcript, ai_message_ids, paragraphs

__all__ = ["agent", "thread_id"]

_FromContext = Callable[[Context], Any]


def agent(
    graph: Pregel[Any, Any, Any, Any],
    *,
    input: Callable[[Context], Any] | None = None,
    context: Callable[[Context], Any] | None = None,
    stream: bool = True,
    retries: int | None = None,
    **card: Unpack[AgentOptions],
) -> Agent:
    """An Agent that runs the graph for each message. Its answer is what the graph's state holds at the end.

    Args:
        graph: With a checkpointer it remembers, can be interrupted, and resumes after a crash.
        input: Makes the graph's input. By default it is a human message or, if it keeps no `messages`, `ctx.data`.
        context: Makes the value of the graph's `context_schema` for each turn, such as from `ctx.caller`.
        stream: Whether text is streamed while the graph runs. Turn it off if a later node removes text that callers
            must never see.
        retries: As for an Agent. By default it is 3 with a checkpointer, and else 0.
        **card: As for `envoi.agent`. `when_busy` is "queue".
    """
    if retries is None:
        retries = 3 if graph.checkpointer else 0
    if "card" not in card:
        card.setdefault("description", card.setdefault("name", graph.name))
    card.setdefault("when_busy", "queue")
    bridge = _Bridge(graph, input, context, stream)
    made = _decorator(retries=retries, **card)(bridge.run)
    bridge.name = made.card.name
    return made


def thread_id(agent_name: str, context_id: str, caller_id: str = "", tenant: str = "") -> str:
    """A context's thread. Callers choose their context ids, so the id alone would let them into each other's."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([agent_name, caller_id, tenant, context_id])))


@dataclasses.dataclass
class _Outcome:
    """What a run of the graph has come to, apart from its text."""

    written: set[str]  # the keys of the state that the task has written
    values: Any = None
    is_paused: bool = False
    interrupts: list[Any] = dataclasses.field(default_factory=list)  # a pause at a breakpoint has none

    def take(self, mode: str, item: Any) -> None:
        if mode == "updates" and "__interrupt__" in item:
            self.is_paused = True
            self.interrupts.extend(item["__interrupt__"])
        elif mode == "updates":
            self.written.update(*(each for each in item.values() if isinstance(each, dict)))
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

    name = ""

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        make_input: _FromContext | None,
        make_context: _FromContext | None,
        stream: bool,
    ) -> None:
        self._graph = graph
        self._chats = "messages" in graph.channels
        self._speaks = self._chats and "messages" in graph.output_channels  # an output schema may keep them private
        self._make_input = make_input
        self._make_context = make_context
        self._stream = stream

    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        thread = thread_id(self.name, ctx.context_id, ctx.caller.id, ctx.tenant)
        task_id = await id_in_the_thread(ctx)
        config = RunnableConfig(configurable={"thread_id": thread}, metadata={TASK_KEY: task_id})
        now = await saved_state(self._graph, config) if self._graph.checkpointer else None
        is_under_way = now is not None and await self._is_under_way(ctx, now, task_id)
        is_continued = is_under_way or "asked" in ctx.state
        if now is not None and is_continued and task_of(now) != task_id:
            yield TaskStatus.failed("A later task of this context has moved the conversation on. Send this one again.")
        start = Start(None, []) if now is None or is_continued else await start_of_task(self._graph, now, ctx)
        given = None if is_under_way else self._input(ctx, start.messages)

        transcript = await self._transcript(ctx, now if is_under_way else None)
        outcome = _Outcome(written=set(ctx.state.get("written", ())))
        with Draft(ctx, stream=self._stream) as draft:
            async with contextlib.aclosing(self._events(ctx, given, config, start)) as events:
                async for path, mode, item in events:
                    if mode == "custom":
                        yield TaskStatus.working(_content(item))
                    elif not path:
                        outcome.take(mode, item)
                    if mode == "messages" and self._speaks:
                        await draft.extend(transcript.take_token(path, *item))
                    elif mode == "values" and self._speaks and not (outcome.is_paused or _is_interrupted(item)):
                        transcript.take_state(path, item)
                        await draft.revise(transcript.text)
            paused = await self._paused_state(config) if outcome.is_paused else None
            if paused is not None and self._speaks:
                transcript.take_paused(paused)
            _correct_earlier_turns(ctx, transcript.messages())
            if paused is None or self._stream:
                draft.finish(transcript.text)

        if paused is not None:
            ctx.state = self._for_next_turn(ctx, outcome, transcript, draft)
            ctx.state["paused_at"] = await self._position(await saved_state(self._graph, config))
            yield TaskStatus.input_required(_question(outcome.interrupts, paused))
        result = self._result(outcome.values, None if is_under_way else outcome.written)
        if result is not None:
            yield Part(data=to_jsonable_python(result))

    async def _transcript(self, ctx: Context, crashed: StateSnapshot | None) -> Transcript:
        earlier = set(ctx.state.get("said", ()))
        if crashed is not None and "asked" not in ctx.state:  # the input may have AI messages, such as examples
            _, with_input = await beginning_of_task(self._graph, crashed)
            earlier |= ai_message_ids(with_input.values)
        return Transcript(earlier, ctx.state.get("held", ()), rerun=crashed is not None)

    def _for_next_turn(self, ctx: Context, outcome: _Outcome, transcript: Transcript, draft: Draft) -> dict[str, Any]:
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

    def _events(self, ctx: Context, given: Any, config: RunnableConfig, start: Start) -> Any:
        if start.checkpoint_id is not None:
            config = config | {"configurable": config["configurable"] | {"checkpoint_id": start.checkpoint_id}}
        return self._graph.astream(
            given,
            config,
            context=self._make_context(ctx) if self._make_context else None,
            stream_mode=["messages", "custom", "updates", "values"],
            subgraphs=True,
            durability="sync" if self._graph.checkpointer else None,
        )

    async def _is_under_way(self, ctx: Context, now: StateSnapshot, task_id: str) -> bool:
        """Whether an earlier attempt got the graph going. The graph's checkpoints alone decide."""
        position = await self._position(now)
        if "began" not in ctx.state and task_id != ctx.task_id and task_of(now) == task_id:
            # A retry has the state that the failed turn began with, and the graph may have gone on since.
            ctx.state |= {"began": ctx.state.get("paused_at"), "said": ctx.state.get("said", [])}
        elif "began" not in ctx.state:
            said = {*ctx.state.get("said", ()), *ai_message_ids(now.values)}
            ctx.state |= {"began": position, "said": sorted(said)}
            await ctx.checkpoint()
        if awaits_input(now) and task_of(now) == task_id:  # nothing has run, so it can as well begin again
            return False
        return bool(position != ctx.state["began"])

    async def _position(self, state: StateSnapshot) -> list[Any]:
        """An answer that a node took makes no checkpoint, but given again it would answer the next question."""
        assert isinstance(self._graph.checkpointer, BaseCheckpointSaver)
        saved = await self._graph.checkpointer.aget_tuple(state.config)
        answers = [value for _, channel, value in (saved and saved.pending_writes) or () if channel == "__resume__"]
        inner = [await self._position(task.state) for task in state.tasks if isinstance(task.state, StateSnapshot)]
        return [saved and saved.checkpoint["id"], sum(map(len, answers)), *inner]

    def _input(self, ctx: Context, carried_over: list[Any]) -> Any:
        if "asked" in ctx.state:
            answer = ctx.text if ctx.data is None else ctx.data
            return ctx.state["asked"] and Command(resume={ctx.state["asked"]: answer})
        if self._make_input is not None:
            given = self._make_input(ctx)
        elif self._chats:
            given = {"messages": [_human(ctx)]}
        elif ctx.data is None:
            raise InvalidParamsError("This agent takes its input as a data part")
        else:
            return ctx.data
        if carried_over and isinstance(given, dict) and "messages" in given:
            own = given["messages"] if isinstance(given["messages"], list) else [given["messages"]]
            return given | {"messages": [*carried_over, *own]}
        return given

    async def _paused_state(self, config: RunnableConfig) -> StateSnapshot:
        if not self._graph.checkpointer:
            raise RuntimeError("The graph was interrupted, and cannot go on: compile it with a checkpointer")
        return await self._graph.aget_state(config, subgraphs=True)

    def _result(self, values: Any, written: set[str] | None) -> Any:
        """A chat's state is private, but for its output, which counts if this task wrote it. A rerun cannot tell."""
        outputs = self._graph.output_channels
        if isinstance(outputs, str) or values is None:
            return values
        result = {name: values[name] for name in outputs if name in values and name != "messages"}
        if not self._chats:
            return result
        result = {name: value for name, value in result.items() if written is None or name in written}
        if "structured_response" in result or outputs == self._graph.stream_channels:
            return result.get("structured_response")
        return result or None


def _is_interrupted(values: Any) -> bool:
    """Such a state is sent in the middle of a step, so it lacks what the subgraphs of that step have said."""
    return isinstance(values, dict) and "__interrupt__" in values


def _correct_earlier_turns(ctx: Context, messages: dict[str, str]) -> None:
    """After a question, the graph may change or remove what it said before it."""
    for artifact_id, names in ctx.state.get("artifacts", {}).items():
        text = paragraphs(messages.get(name, "") for name in names)
        stored = ctx._turn.artifact(artifact_id)
        if stored is not None and stored.text != text:
            corrected = Artifact(artifact_id=artifact_id, parts=[Part(text=text)])
            ctx._turn.add_artifact(corrected, append=False, last_chunk=True)


def _question(interrupts: list[Any], paused: StateSnapshot) -> str | Part:
    if interrupts:
        return _content(interrupts[0].value)
    return f"Paused before {', '.join(paused.next)}. Any message goes on with that. To stop here, cancel the task."


def _human(ctx: Context) -> HumanMessage:
    parts = ctx.message.parts
    return HumanMessage(ctx.text if all(part.kind == "text" for part in parts) else [_block(part) for part in parts])


def _block(part: Part) -> dict[str, Any]:
    if part.kind in ("text", "data"):
        return {"type": "text", "text": json.dumps(part.data, ensure_ascii=False) if part.text is None else part.text}
    source = {"url": part.url} if part.raw is None else {"base64": base64.b64encode(part.raw).decode()}
    kind = part.media_type.partition("/")[0]
    media_type = part.media_type or "application/octet-stream"
    return {"type": kind if kind in ("image", "audio", "video") else "file", "mime_type": media_type, **source}


def _content(value: Any) -> str | Part:
    return value if isinstance(value, str) else Part(data=to_jsonable_python(value))
