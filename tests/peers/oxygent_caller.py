"""An OxyGent MAS that talks to one A2A agent, and prints what it got. Arguments: envoi|own SETTINGS TURN..."""

import asyncio
import contextlib
import io
import json
import sys

from oxygent import MAS, oxy

from envoi.integrations.oxygent import A2AClientAgent


async def main(whose, settings, *turns):
    agent = (A2AClientAgent if whose == "envoi" else oxy.A2AClientAgent)(
        name="remote", is_master=True, **json.loads(settings)
    )
    seen, trace_id, shared = {"turns": []}, "", {}
    async with MAS(oxy_space=[agent]) as mas:
        for query in turns:
            # OxyGent's own class keeps its ids only in the shared data, so it must be handed those.
            inbound = {"_headers": {"authorization": "Bearer theirs", "cookie": "a=b", "x-trace": "7"}}
            payload = {"query": query, "from_trace_id": trace_id, "shared_data": inbound | shared}
            response = await mas.chat_with_agent(payload)
            trace_id = response.oxy_request.current_trace_id
            if whose == "own":
                shared = {"_session_remote": response.oxy_request.shared_data["_session_remote"]}
            seen["turns"].append({**response.extra, "outcome": [response.state.name, response.output]})
        if turns[-1] == "hang":
            task_id = response.extra["task_id"]
            following = asyncio.create_task(agent.resubscribe(task_id))
            await asyncio.wait([following], timeout=0.5)
            seen |= {"got": await agent.get_task(task_id), "canceled": await agent.cancel_task(task_id)}
            seen["followed"] = await following
        return seen | {"desc": agent.desc, "org": agent.get_org()}


with contextlib.redirect_stdout(io.StringIO()):
    outcome = asyncio.run(main(*sys.argv[1:]))
print(json.dumps(outcome))
