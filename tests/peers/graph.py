"""A LangGraph agent on LangChain's test model. Run as a program, it is served with everything in SQLite."""

import asyncio
import sys
from pathlib import Path

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import envoi
from envoi.integrations import langgraph


def build(checkpointer, ran=lambda step: None):
    def heard(state):
        return [each.text for each in state["messages"] if each.type == "human"]

    async def recall(state):
        ran("recall")
        model = GenericFakeChatModel(messages=iter([f"I heard {' and '.join(heard(state))}"]))
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def act(state):
        if heard(state)[-1] == "ask":
            return {"messages": [("ai", f"So {interrupt('Which one?')}")]}
        if heard(state)[-1] == "hang":
            get_stream_writer()("Hanging")
            try:
                await asyncio.sleep(0 if ran("act") else 1000)
            finally:
                ran("left")
            return {"messages": [("ai", "Done")]}

    return StateGraph(MessagesState).add_sequence([recall, act]).add_edge(START, "recall").compile(checkpointer)


async def main():
    def ran(step):
        with Path("steps").open("a") as steps:
            print(step, file=steps)
        return "again" in sys.argv

    async with AsyncSqliteSaver.from_conn_string("graph.db") as saver:
        server = envoi.Server(langgraph.agent(build(saver, ran)), store="sqlite:///tasks.db", lease=1)
        print(f"Serving it at {await server.start(port=0)}", file=sys.stderr, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
