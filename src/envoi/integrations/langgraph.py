"""A compiled LangGraph graph as an agent."""

import base64
import contextlib
import json
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from .. import _extras
from .._agents.agent import Agent
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._protocol.content import Part
from .._protocol.errors import InvalidParamsError
from .._protocol.tasks import TaskStatus

_extras.require("langgraph")

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot
from pydantic_core import to_jsonable_python

__all__ = ["agent", "thread_id"]

_TASK = "a2a_task_id"  # in the metadata of each checkpoint


def agent(graph: Pregel[Any, Any, Any, Any], *, input: Callable[[Context], Any] | None = None, **card: Any) -> Agent:
    """An Agent that runs the graph for each message.

    Args:
        graph: With a checkpointer it remembers, can be interrupted, and resumes after a crash.
        input: Makes the graph's input. By default it is a human message or, if it keeps no `messages`, `ctx.data`.
        **card: As for `envoi.agent`. With a checkpointer, `retries` is 3.
    """
    named = {} if "card" in card else {"name": graph.name, "description": card.get("name", graph.name)}
    bridge = _Bridge(graph, input)
    made = _decorator(**{"retries": 3 if graph.checkpointer else 0, **named, **card})(bridge.run)
    bridge.name = made.card.name
    return made


def thread_id(agent_name: str, context_id: str, caller_id: str = "", tenant: str = "") -> str:
    """A context's thread. Callers choose their context ids, so the id alone would let them into each other's."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([agent_name, caller_id, tenant, context_id])))


class _Bridge:
    """In `ctx.state`, "began" is where the graph stood before this turn, and "asked" the interrupt that it answers."""

    name = ""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], make_input: Callable[[Context], Any] | None) -> None:
        self._graph = graph
        self._chats = "messages" in graph.channels
        self._make_input = make_input

    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        thread = thread_id(self.name, ctx.context_id, ctx.caller.id, ctx.tenant)
        config = RunnableConfig(configurable={"thread_id": thread}, metadata={_TASK: ctx.task_id})
        now = await self._graph.aget_state(config, subgraphs=True) if self._graph.checkpointer else None
        is_under_way = now is not None and await self._is_under_way(ctx, now)
        is_continued = is_under_way or "asked" in ctx.state
        if now is not None and is_continued and (now.metadata or {}).get(_TASK) != ctx.task_id:
            yield TaskStatus.failed("A later task of this context has moved the conversation on. Send this one again.")
        voice = _Voice(ctx.state.get("said", ()))
        given = None if is_under_way else self._input(ctx, now)
        values, written, interrupts = dict[tuple[str, ...], Any](), set[str](ctx.state.get("written", ())), None
        options: dict[str, Any] = {"durability": "sync"} if self._graph.checkpointer else {}
        stream: Any = self._graph.astream(
            given, config, stream_mode=["messages", "custom", "updates", "values"], subgraphs=True, **options
        )
        async with contextlib.aclosing(stream):
            async for path, mode, item in stream:
                if mode == "messages" and self._chats and _is_for_the_caller(*item):
                    yield voice.say(item[0])
                elif mode == "custom":
                    yield TaskStatus.working(_content(item))
                elif mode == "updates" and not path and "__interrupt__" in item:
                    interrupts = [*(interrupts or ()), *item["__interrupt__"]]
                elif mode == "updates" and not path:
                    written.update(*(each for each in item.values() if isinstance(each, dict)))
                elif mode == "values" and not any(step.startswith("tools:") for step in path):
                    # A message that a node gave as a tuple or a dict shows only here. A first state is only input,
                    # except in a rerun, whose output has been rolled back.
                    for message in voice.news(self._spoken_in(item), silently=not (path in values or is_under_way)):
                        yield voice.say(message)
                    values[path] = item
        if interrupts is not None:
            ctx.state = {"asked": interrupts[0].id if interrupts else None, "said": sorted(voice.said)}
            ctx.state["written"] = sorted(written)
            yield TaskStatus.input_required(await self._question(interrupts, config))
        result = self._result(values.get(()), None if is_under_way else written)
        if result is not None:
            yield Part(data=to_jsonable_python(result))

    async def _is_under_way(self, ctx: Context, now: StateSnapshot) -> bool:
        """Whether an earlier attempt got the graph going. The graph's checkpoints alone decide."""
        position = await self._position(now)
        if "began" not in ctx.state:
            said = {*ctx.state.get("said", ()), *(each.id or "" for each in self._spoken_in(now.values))}
            ctx.state |= {"began": position, "said": sorted(said)}
            await ctx.checkpoint()
        return bool(position != ctx.state["began"])

    async def _position(self, state: StateSnapshot) -> list[Any]:
        """An answer that a node took makes no checkpoint, but given again it would answer the next question."""
        assert isinstance(self._graph.checkpointer, BaseCheckpointSaver)
        saved = await self._graph.checkpointer.aget_tuple(state.config)
        answers = [value for _, channel, value in (saved and saved.pending_writes) or () if channel == "__resume__"]
        inner = [await self._position(task.state) for task in state.tasks if isinstance(task.state, StateSnapshot)]
        return [saved and saved.checkpoint["id"], sum(map(len, answers)), *inner]

    def _spoken_in(self, values: Any) -> list[AIMessage]:
        messages = values.get("messages", ()) if self._chats and isinstance(values, dict) else ()
        return [each for each in messages if isinstance(each, AIMessage)]

    def _input(self, ctx: Context, now: StateSnapshot | None) -> Any:
        if "asked" in ctx.state:
            answer = ctx.text if ctx.data is None else ctx.data
            return ctx.state["asked"] and Command(resume={ctx.state["asked"]: answer})
        if self._make_input is not None:
            return self._make_input(ctx)
        if self._chats:
            return {"messages": [*_closing_open_calls(now.values.get("messages", ()) if now else ()), _human(ctx)]}
        if ctx.data is None:
            raise InvalidParamsError("This agent takes its input as a data part")
        return ctx.data

    async def _question(self, interrupts: list[Any], config: RunnableConfig) -> str | Part:
        if not self._graph.checkpointer:
            raise RuntimeError("The graph was interrupted, and cannot go on: compile it with a checkpointer")
        if interrupts:
            return _content(interrupts[0].value)
        steps = ", ".join((await self._graph.aget_state(config)).next)
        return f"Paused before {steps}. Any message goes on with that. To stop here, cancel the task."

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


class _Voice:
    """The graph's messages as one text: each is said once, with a blank line between two."""

    def __init__(self, said_before: Iterable[str]) -> None:
        self._earlier = frozenset(said_before)
        self.said = set(self._earlier)
        self._pieces: dict[str, list[str]] = {}

    def say(self, piece: AIMessage) -> str:
        name, speaking = piece.id or "", next(reversed(self._pieces), None)
        self.said.add(name)
        is_repeat = name in self._earlier or (name in self._pieces and not isinstance(piece, AIMessageChunk))
        if not piece.text or (name and is_repeat):
            return ""
        self._pieces[name] = pieces = self._pieces.pop(name, [])
        pieces.append(piece.text)
        return "\n\n" * (speaking not in (None, name)) + piece.text

    def news(self, messages: list[AIMessage], *, silently: bool) -> list[AIMessage]:
        """Nodes often put what a model has just streamed into a message of their own."""
        kept = {each.id for each in messages}
        streamed = {"".join(pieces) for name, pieces in self._pieces.items() if name not in kept}
        new = [each for each in messages if (each.id or "") not in self.said]
        self.said.update(each.id or "" for each in new)
        return [] if silently else [each for each in new if each.text not in streamed]


def _is_for_the_caller(message: Any, origin: dict[str, Any]) -> bool:
    """A model that a tool calls speaks to that tool."""
    return isinstance(message, AIMessage) and "|tools:" not in f"|{origin.get('langgraph_checkpoint_ns')}"


def _closing_open_calls(messages: Sequence[Any]) -> list[ToolMessage]:
    """Models refuse a history with a call that has no result, which a canceled or failed task leaves."""
    answered = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    calls = [call["id"] for each in messages if isinstance(each, AIMessage) for call in each.tool_calls]
    return [
        ToolMessage("It did not finish.", tool_call_id=each, status="error") for each in calls if each not in answered
    ]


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
