"""An agent on a2a-sdk 0.3 that behaves like `peer_agent` in test_interop.py."""

import asyncio
import base64
import socket
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, FilePart, Part, TextPart
from a2a.utils import new_task


def saying(text):
    return [Part(TextPart(text=text))]


class Peer(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        text = context.get_user_input()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message(saying("Which one?")), final=True)
            return
        if text == "hang":
            await asyncio.Event().wait()
        await updater.add_artifact(saying("You said "), artifact_id="answer")
        await updater.add_artifact(saying(text), artifact_id="answer", append=True, last_chunk=True)
        for part in context.message.parts:
            if isinstance(part.root, FilePart):
                backwards = base64.b64encode(base64.b64decode(part.root.file.bytes)[::-1]).decode()
                await updater.add_artifact([Part(FilePart(file={"bytes": backwards}))])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


sock = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{sock.getsockname()[1]}"
card = AgentCard(
    name="peer",
    description="",
    version="1",
    url=f"{url}/rpc",
    additional_interfaces=[{"url": f"{url}/rest", "transport": "HTTP+JSON"}],
    capabilities={"streaming": True},
    default_input_modes=[],
    default_output_modes=[],
    skills=[],
)
handler = DefaultRequestHandler(Peer(), InMemoryTaskStore())
app = A2AStarletteApplication(card, handler).build(rpc_url="/rpc")
app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
print(f"Serving the peer at {url}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([sock])
