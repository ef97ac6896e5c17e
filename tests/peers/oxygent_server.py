"""An OxyGent MAS behind OxyGent's own A2A server. It streams its answer word by word."""

import asyncio
import socket
import sys

import uvicorn
from fastapi import FastAPI
from oxygent import MAS, oxy
from oxygent.oxy.agents import A2AServerGateway


async def answer(request):
    words = ["You ", "said ", request.get_query()]
    for word in words:
        await request.send_message({"type": "stream", "content": {"delta": word}})
    return "".join(words)


async def main():
    # Or its server would add the whole answer to the stream twice more.
    quiet = {"is_send_answer": False, "is_send_observation": False}
    space = [
        oxy.MockLLM(name="llm"),
        oxy.WorkflowAgent(name="master", is_master=True, llm_model="llm", func_workflow=answer, **quiet),
    ]
    async with MAS(oxy_space=space) as mas:
        gateway, app, sock = A2AServerGateway(), FastAPI(), socket.create_server(("127.0.0.1", 0))
        gateway.set_mas(mas)
        app.include_router(gateway.build_router())
        print(f"Serving the peer at http://127.0.0.1:{sock.getsockname()[1]}/a2a", file=sys.stderr, flush=True)
        await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([sock])


asyncio.run(main())
