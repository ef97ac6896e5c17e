"""Whatever made a task fail, the next task of its context can use the LangGraph thread."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from test_langgraph import chain, nested, says

from envoi import TaskState
from envoi.integrations import langgraph


def picky(state):
    """As a provider does, it refuses a whole request for one message in it."""
    if any("poison" in each.text for each in state["messages"]):
        raise ValueError("400: the request cannot be read")
    return says(" ".join(each.type if each.type == "tool" else each.text for each in state["messages"]))


def paying(*, on, result):
    """A node that answers one text with a tool call and its result."""

    def pay(state):
        if state["messages"][-1].text == on:
            call = AIMessage("paying", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
            return {"messages": [call, ToolMessage(result, tool_call_id="1")]}

    return pay


@pytest.mark.parametrize("own_input", [None, lambda ctx: {"messages": ctx.text}])
@pytest.mark.parametrize("earlier", [[], ["hi"]])
async def test_a_message_that_failed_its_task_is_not_in_the_next_ones_thread(earlier, own_input, connect):
    chat = connect(langgraph.agent(chain(picky), input=own_input)).conversation()
    states = [(await chat.send(text)).state for text in [*earlier, "poison", "more poison"]]
    assert states[-2:] == [TaskState.FAILED] * 2
    before = "hi hi " if earlier else ""
    assert (await chat.send("ok")).text == f"{before}ok"
    assert (await chat.send("on")).text == f"{before}ok {before}ok on"


@pytest.mark.parametrize("checkpointer", [None, True])
async def test_a_failure_in_a_subgraph_leaves_the_thread_usable(checkpointer, connect):
    chat = connect(langgraph.agent(nested(picky, checkpointer=checkpointer))).conversation()
    assert [(await chat.send(text)).text for text in ("hi", "poison", "ok")][::2] == ["hi", "hi hi ok"]


async def test_an_answer_that_failed_its_task_leaves_the_thread_usable(connect):
    def ask(state):
        if state["messages"][-1].text == "ask":
            return {"messages": [("human", interrupt("What?"))]}

    chat = connect(langgraph.agent(chain(ask, picky))).conversation()
    assert [(await chat.send(text)).state for text in ("ask", "poison")] == [TaskState.INPUT_REQUIRED, TaskState.FAILED]
    assert (await chat.send("ok")).text == "ok"


async def test_a_tool_result_that_failed_its_task_is_dropped_but_the_call_is_remembered(connect):
    chat = connect(langgraph.agent(chain(paying(on="pay", result="poison"), picky))).conversation()
    assert (await chat.send("pay")).state is TaskState.FAILED
    assert (await chat.send("ok")).text == "pay paying tool ok"


async def test_a_thread_is_mended_when_the_store_has_forgotten_the_failed_task(connect):
    agent = langgraph.agent(chain(picky))
    assert (await connect(agent).send("poison", context_id="c")).state is TaskState.FAILED
    assert (await connect(agent).send("ok", context_id="c")).text == "ok"


async def test_a_canceled_tasks_message_stays_in_the_thread(connect):
    waiting = asyncio.Event()

    async def wait(state):
        if not waiting.is_set():
            waiting.set()
            await asyncio.Event().wait()

    client = connect(langgraph.agent(chain(wait, picky)))
    first = await client.send("one", context_id="c", wait=False)
    await waiting.wait()
    await client.cancel_task(first.task.id)
    assert (await client.send("two", context_id="c")).text == "one two"


@pytest.mark.parametrize("in_subgraph", [False, None, True], ids=["plain", "subgraph", "subgraph with memory"])
@pytest.mark.parametrize("written", [RemoveMessage("no such id"), 42], ids=["unknown id", "no message"])
async def test_a_write_that_the_state_refuses_leaves_the_thread_usable(written, in_subgraph, connect):
    def write(state):
        return {"messages": [written]} if state["messages"][-1].text == "break" else picky(state)

    graph = chain(write) if in_subgraph is False else nested(write, checkpointer=in_subgraph)
    chat = connect(langgraph.agent(graph)).conversation()
    replies = [await chat.send(text) for text in ("hi", "break", "ok")]
    assert (replies[1].state, replies[2].text) == (TaskState.FAILED, "hi hi ok")


async def test_two_writes_to_one_key_leave_the_thread_usable(connect):
    class State(MessagesState):
        owner: str

    def claim(state):
        return {"owner": "me"} if state["messages"][-1].text == "both" else None

    graph = StateGraph(State).add_node("a", claim).add_node("b", claim).add_node(picky)
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "picky")
    chat = connect(langgraph.agent(graph.compile(InMemorySaver()))).conversation()
    assert (await chat.send("both")).state is TaskState.FAILED
    assert (await chat.send("ok")).text == "ok"


async def test_a_message_that_came_before_a_tool_call_fails_only_one_more_task(connect):
    chat = connect(langgraph.agent(chain(paying(on="pay for poison", result="paid"), picky))).conversation()
    assert [(await chat.send(text)).state for text in ("pay for poison", "hello?")] == [TaskState.FAILED] * 2
    assert (await chat.send("ok")).text.endswith("the tasks that had it failed.) paying tool ok")


@pytest.mark.parametrize("asks", [False, True])
async def test_a_retry_goes_on_from_the_node_that_failed(start, connect, asks):
    calls = []

    def first(state):
        calls.append("first")
        return says("One. ")

    def flaky(state):
        answer = interrupt("What?") if asks and state["messages"][-2].text == "go" else "it"
        calls.append("flaky")
        if calls.count("flaky") < 3:
            raise ConnectionError
        return says(f"Did {answer} after {len(state['messages'])}.")

    server = await start(langgraph.agent(chain(first, flaky)))
    client = connect(server)
    reply = await client.send("go")
    if asks:
        reply = await client.send("this", task_id=reply.task.id)
    for _ in range(2):
        assert reply.state is TaskState.FAILED
        reply = await client.wait(await server.admin.retry(reply.task.id))
    said = "".join(each.text for each in reply.task.artifacts).replace("\n", "")
    assert (said, calls) == (f"One. Did {'this' if asks else 'it'} after 2.", ["first", "flaky", "flaky", "flaky"])
    assert (await client.send("on", context_id=reply.task.context_id)).text.endswith("Did it after 5.")


async def test_a_retry_gives_an_answer_that_the_graph_never_got(start, connect):
    is_down = False

    def context(ctx):
        if is_down:
            raise ConnectionError

    server = await start(langgraph.agent(chain(lambda state: says(interrupt("What?"))), context=context))
    client = connect(server)
    task = (await client.send("go")).task
    is_down = True
    assert (await client.send("this", task_id=task.id)).state is TaskState.FAILED
    is_down = False
    assert (await client.wait(await server.admin.retry(task.id))).text == "this"
