"""A compiled LangGraph graph as an agent."""

import base64
import contextlib
import json
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from .. import _extras
from .._agents.agent import Agent
from .._agents.agent import agent as _decorator
from .._agents.context import Context
from .._protocol.content import Part
from .._protocol.tasks import TaskStatus

_extras.require("langgraph")

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic_core import to_jsonable_python

__all__ = ["agent", "thread_id"]


def agent(graph: Pregel[Any, Any, Any, Any], *, input: Callable[[Context], Any] | None = None, **card: Any) -> Agent:
    """An Agent that runs the graph for each message.

    Args:
        graph: With a checkpointer it remembers, can be interrupted, and resumes after a crash.
        input: Makes the graph's input. By default it is a human message or, if it keeps no `messages`, `ctx.data`.
        **card: As for `envoi.agent`. With a checkpointer, `retries` is 3.
    """
    named = {} if "card" in card else {"name": graph.name, "description": card.get("name", graph.name)}
    return _decorator(**{"retries": 3 if graph.checkpointer else 0, **named, **card})(_Bridge(graph, input).run)


def thread_id(context_id: str, caller_id: str = "", tenant: str = "") -> str:
    """A context's thread. Callers choose their context ids, so the id alone would let them into each other's."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([caller_id, tenant, context_id])))


class _Bridge:
    def __init__(self, graph: Pregel[Any, Any, Any, Any], make_input: Callable[[Context], Any] | None) -> None:
        self._graph = graph
        self._chats = "messages" in graph.channels
        self._make_input = make_input or (_as_messages if self._chats else lambda ctx: ctx.data or {})

    async def run(self, ctx: Context) -> AsyncIterator[Any]:
        config = RunnableConfig(configurable={"thread_id": thread_id(ctx.context_id, ctx.caller.id, ctx.tenant)})
        is_under_way, said = await self._progress(ctx, config) if self._graph.checkpointer else (False, [])
        voice = _Voice()
        for message in said:
            yield voice.say(message)
        given = None if is_under_way else self._input(ctx)
        values, interrupts = None, list[Any]()
        options: dict[str, Any] = {"durability": "sync"} if self._graph.checkpointer else {}
        stream: Any = self._graph.astream(
            given, config, stream_mode=["messages", "custom", "updates", "values"], subgraphs=True, **options
        )
        async with contextlib.aclosing(stream):
            async for path, mode, item in stream:
                if mode == "messages" and self._chats and isinstance(item[0], AIMessage):
                    yield voice.say(item[0])
                elif mode == "custom":
                    yield TaskStatus.working(_content(item))
                elif mode == "updates" and not path:
                    interrupts += item.get("__interrupt__", ())
                elif mode == "values" and not path:
                    # A message that a node gave as a tuple or a dict shows only here.
                    for message in voice.news(self._spoken_in(item), is_first=values is None):
                        yield voice.say(message)
                    values = item
        if interrupts:
            if not self._graph.checkpointer:
                raise RuntimeError("The graph was interrupted, and cannot go on: compile it with a checkpointer")
            ctx.state = {"asked": interrupts[0].id}
            yield TaskStatus.input_required(_content(interrupts[0].value))
        elif (result := values.get("structured_response") if self._chats and values else values) is not None:
            yield Part(data=to_jsonable_python(result))

    async def _progress(self, ctx: Context, config: RunnableConfig) -> tuple[bool, list[AIMessage]]:
        """Whether an earlier attempt got the graph going, and what it said. The graph's checkpoint alone decides."""
        now = await self._graph.aget_state(config)
        at = now.config["configurable"].get("checkpoint_id")
        messages = self._spoken_in(now.values)
        if "began" not in ctx.state:
            ctx.state["began"] = {"at": at, "said": [each.id for each in messages]}
            await ctx.checkpoint()
        if at in (None, ctx.state["began"]["at"]):
            return False, []
        earlier = set(ctx.state["began"]["said"])
        return True, [each for each in messages if each.id not in earlier]

    def _spoken_in(self, values: Any) -> list[AIMessage]:
        return [each for each in values.get("messages", ()) if isinstance(each, AIMessage)] if self._chats else []

    def _input(self, ctx: Context) -> Any:
        if "asked" in ctx.state:
            return Command(resume={ctx.state["asked"]: ctx.text if ctx.data is None else ctx.data})
        return self._make_input(ctx)


class _Voice:
    """The graph's messages as one text: each is said once, with a blank line between two."""

    def __init__(self) -> None:
        self._known: set[str | None] = set()
        self._speaking: str | None = None

    def say(self, piece: AIMessage) -> str:
        self._known.add(piece.id)
        if not piece.text:
            return ""
        before, self._speaking = self._speaking, piece.id or ""
        return "\n\n" * (before not in (None, self._speaking)) + piece.text

    def news(self, messages: list[AIMessage], *, is_first: bool) -> list[AIMessage]:
        """The first state that a run shows is the one that it began with."""
        new = [each for each in messages if each.id not in self._known]
        self._known.update(each.id for each in new)
        return [] if is_first else new


def _as_messages(ctx: Context) -> dict[str, Sequence[HumanMessage]]:
    parts = ctx.message.parts
    is_text = all(part.kind == "text" for part in parts)
    return {"messages": [HumanMessage(ctx.text if is_text else [_block(part) for part in parts])]}


def _block(part: Part) -> dict[str, Any]:
    if part.kind in ("text", "data"):
        return {"type": "text", "text": json.dumps(part.data, ensure_ascii=False) if part.text is None else part.text}
    source = {"url": part.url} if part.raw is None else {"base64": base64.b64encode(part.raw).decode()}
    kind = part.media_type.partition("/")[0]
    media_type = part.media_type or "application/octet-stream"
    return {"type": kind if kind in ("image", "audio", "video") else "file", "mime_type": media_type, **source}


def _content(value: Any) -> str | Part:
    return value if isinstance(value, str) else Part(data=to_jsonable_python(value))
