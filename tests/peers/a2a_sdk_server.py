"""An agent on the official SDK that behaves like `peer_agent` in test_interop.py."""

import asyncio
import socket
import sys

import grpc
import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, a2a_pb2_grpc
from starlette.applications import Starlette


class Peer(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        text = context.get_user_input()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([Part(text="Which one?")]))
            return
        if text == "hang":
            await asyncio.Event().wait()
        if text == "count":
            for number in range(150):
                await updater.add_artifact([Part(text=f"{number % 3} ")], artifact_id="answer", append=number > 0)
                await asyncio.sleep(0.002 * (number % 2))
            await updater.complete()
            return
        await updater.add_artifact([Part(text="You said ")], artifact_id="answer")
        await updater.add_artifact([Part(text=text)], artifact_id="answer", append=True, last_chunk=True)
        for part in context.message.parts:
            if part.HasField("raw"):
                await updater.add_artifact([Part(raw=part.raw[::-1])])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main():
    sock, grpc_server = socket.create_server(("127.0.0.1", 0)), grpc.aio.server()
    url = f"http://127.0.0.1:{sock.getsockname()[1]}"
    addresses = {
        "JSONRPC": f"{url}/rpc",
        "HTTP+JSON": f"{url}/rest",
        "GRPC": f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}",
    }
    interfaces = [
        AgentInterface(url=at, protocol_binding=name, protocol_version="1.0") for name, at in addresses.items()
    ]
    card = AgentCard(name="peer", capabilities=AgentCapabilities(streaming=True), supported_interfaces=interfaces)
    handler = DefaultRequestHandler(agent_executor=Peer(), task_store=InMemoryTaskStore(), agent_card=card)
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/rpc"),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    print(f"Serving the peer at {url}", file=sys.stderr, flush=True)
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning")).serve([sock])


asyncio.run(main())
