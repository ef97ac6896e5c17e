"""The benchmark's agent on a2a-sdk, on uvicorn with uvloop and httptools. Arguments: PORT [POSTGRESQL_URL]"""

import asyncio
import sys
import time

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from serve_asgi import serve
from starlette.applications import Starlette


class Bench(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        text = context.get_user_input()
        if text.isdecimal():
            for number in range(int(text)):
                await updater.add_artifact([Part(text=f"token {number} ")], artifact_id="answer", append=number > 0)
        elif text == "tick":
            for _ in range(30):
                await asyncio.sleep(0.07)
                await updater.add_artifact([Part(text=repr(time.time()))])
        elif text.startswith("pace "):
            start = time.monotonic()
            for number in range(int(text[5:])):
                await asyncio.sleep(start + number / 50 - time.monotonic())
                parts = [Part(text=f"{number} {time.monotonic()} ")]
                await updater.add_artifact(parts, artifact_id="answer", append=number > 0)
        elif text == "hang":
            await asyncio.Event().wait()
        else:
            await updater.add_artifact([Part(text=f"echo: {text}")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def stores(url=None):
    if url is None:
        return {"task_store": InMemoryTaskStore()}
    from a2a.server.cluster import DatabaseTaskEventStream, VersionedDatabaseTaskStore
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(url.replace("://", "+asyncpg://", 1), pool_size=32, max_overflow=0)
    return {"task_store": VersionedDatabaseTaskStore(engine), "event_stream": DatabaseTaskEventStream(engine)}


if __name__ == "__main__":
    port = int(sys.argv[1])
    interface = AgentInterface(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(name="bench", capabilities=AgentCapabilities(streaming=True), supported_interfaces=[interface])
    handler = DefaultRequestHandler(agent_executor=Bench(), agent_card=card, **stores(*sys.argv[2:]))
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    serve(app, port)
