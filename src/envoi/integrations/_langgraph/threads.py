"""Where a new task takes up its context's thread.

What made a task fail may be in the thread: a file that the model refuses, a tool's result that is too long, or text
that a guardrail raises on. Each later task would then fail too. So the next task forks the thread from where it stood
before the failed one. Only its messages up to its last tool call are carried over, since the calls may have had
effects that the model must know of. If the next task fails too, the cause may be among them, so the caller's go.

An operator's retry is no new task in this sense. It goes on from the failed one's checkpoints, under that one's id.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from ..._agents.context import Context
from ..._engine.chat_history import retry_of
from ..._protocol.tasks import TaskState

TASK_KEY = "a2a_task_id"  # Each checkpoint's metadata has its task's id under this key.

_LEFT_OUT = "(This message was left out, because the tasks that had it failed.)"
_NO_RESULT = "The task ended before it could use this call's result. The call may have taken effect."


class Start(NamedTuple):
    """The checkpoint to go on from, if it is not the latest, and the messages to add before the task's own."""

    checkpoint_id: str | None
    messages: list[Any]


async def saved_state(graph: Pregel[Any, Any, Any, Any], config: RunnableConfig) -> StateSnapshot:
    """The latest checkpoint, with those of its subgraphs.

    `aget_state` would also apply the writes of a step that did not finish, and raise again if they are what failed.
    """
    history = [state async for state in graph.aget_state_history(config, limit=1)]
    if not history:
        return await graph.aget_state(config)
    (latest,) = history
    tasks = []
    for task in latest.tasks:
        if isinstance(task.state, dict):  # It is the config of a subgraph's checkpoint.
            task = task._replace(state=await saved_state(graph, task.state))
        tasks.append(task)
    return latest._replace(tasks=tuple(tasks))


async def original_task_id(ctx: Context) -> str:
    """The id that this task's checkpoints have. For a retry it is that of the task which came first."""
    task_id = retry_of(ctx.task)
    if not task_id:
        return ctx.task_id
    earlier = {task.id: retry_of(task) for task in await ctx.conversation()}
    while earlier.get(task_id):
        task_id = earlier[task_id]
    return task_id


async def start_of_task(graph: Pregel[Any, Any, Any, Any], now: StateSnapshot, ctx: Context) -> Start:
    """Where a new task starts: at the latest checkpoint `now`, or before the last task if that has failed."""
    if not await _has_failed(now, ctx):
        return Start(None, _results_for_open_calls(_messages(now)))
    before, with_input = await first_checkpoints(graph, now)
    await _rewind_subgraphs(graph, now)
    kept = _messages_to_carry_over(before, with_input, now)
    closing = _results_for_open_calls([*_messages(before), *kept])
    # Providers want each result right after its call, and the calls that `before` left open come first.
    earlier_calls = _call_ids(_messages(before))
    first = [each for each in closing if each.tool_call_id in earlier_calls]
    last = [each for each in closing if each.tool_call_id not in earlier_calls]
    return Start(before.config["configurable"]["checkpoint_id"], [*first, *kept, *last])


def task_of(state: StateSnapshot) -> str | None:
    """The id of the task that made this checkpoint."""
    metadata: Any = state.metadata or {}
    task_id: str | None = metadata.get(TASK_KEY)
    return task_id


def awaits_input(state: StateSnapshot) -> bool:
    """Whether the checkpoint was made before the graph took in its input. A new input would take that one's place."""
    return state.next == (START,)


async def first_checkpoints(
    graph: Pregel[Any, Any, Any, Any], state: StateSnapshot
) -> tuple[StateSnapshot, StateSnapshot]:
    """For the task that made `state`: the checkpoint from before its input, and the first one that has the input."""
    with_input = state
    while state.parent_config is not None:
        parent = await graph.aget_state(state.parent_config)
        if task_of(parent) != task_of(state):
            break
        state = parent
        if not awaits_input(state):
            with_input = state
    return state, with_input


def _messages_to_carry_over(before: StateSnapshot, with_input: StateSnapshot, now: StateSnapshot) -> list[Any]:
    """The failed task's messages up to its last tool call. A caller's message is carried over only once."""
    carried_before = _ids_of(_up_to_last_tool_call(_messages_added(before, with_input)))
    kept = []
    for message in _up_to_last_tool_call(_messages_added(before, now)):
        if isinstance(message, HumanMessage) and message.id in carried_before:
            message = HumanMessage(_LEFT_OUT, id=message.id)
        kept.append(message)
    return kept


async def _has_failed(now: StateSnapshot, ctx: Context) -> bool:
    """Whether the thread's last task failed halfway. A canceled one did nothing wrong, so its messages stay."""
    if not now.tasks or task_of(now) is None:
        return False
    task_id = task_of(now)
    state = None
    for task in await ctx.conversation():
        if task_id in (task.id, retry_of(task)):  # Of a task and its retries, the last one counts.
            task_id = task.id
            state = task.status.state
    if state is not None:
        return state is TaskState.FAILED
    return any(each.error for each in now.tasks)  # The store no longer has the task, so the checkpoint decides.


async def _rewind_subgraphs(graph: Pregel[Any, Any, Any, Any], state: StateSnapshot) -> None:
    """Take each subgraph back to where it stood before the task that made `state`.

    A subgraph with a memory of its own goes on from its latest checkpoint, even when its parent is forked.
    """
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and task_of(task.state) == task_of(state):
            await _rewind_subgraphs(graph, task.state)
            before, _ = await first_checkpoints(graph, task.state)
            await graph.aupdate_state(before.config, None, as_node="__copy__")


def _messages(state: StateSnapshot) -> list[Any]:
    return list(state.values.get("messages", ())) if isinstance(state.values, dict) else []


def _ids_of(messages: list[Any]) -> set[str | None]:
    return {getattr(message, "id", None) for message in messages}


def _messages_added(before: StateSnapshot, after: StateSnapshot) -> list[Any]:
    known = _ids_of(_messages(before))
    return [each for each in _messages(after) if getattr(each, "id", None) not in known]


def _up_to_last_tool_call(messages: list[Any]) -> list[Any]:
    """The messages up to the last that calls a tool.

    That call's results are included only if a model has gone on from them, which shows that it can take them.
    """
    calls = [at for at, each in enumerate(messages) if isinstance(each, AIMessage) and each.tool_calls]
    if not calls:
        return []
    end = calls[-1] + 1
    kept, rest = messages[:end], messages[end:]
    if any(isinstance(each, AIMessage) for each in rest):
        return kept + [each for each in rest if isinstance(each, ToolMessage)]
    return kept


def _results_for_open_calls(messages: Sequence[Any]) -> list[ToolMessage]:
    """An error result for each tool call that has none.

    A canceled or failed task leaves such calls, and models refuse a history that has them.
    """
    answered = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    open_calls = [call_id for call_id in _call_ids(messages) if call_id not in answered]
    return [ToolMessage(_NO_RESULT, tool_call_id=call_id, status="error") for call_id in open_calls]


def _call_ids(messages: Sequence[Any]) -> list[str | None]:
    return [call["id"] for each in messages if isinstance(each, AIMessage) for call in each.tool_calls]
