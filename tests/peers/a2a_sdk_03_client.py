"""Calls `peer_agent` with a2a-sdk 0.3 and prints what it saw. Arguments: URL BINDING FILE_AS_HEX."""

import asyncio
import base64
import json
import sys
import uuid

from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, TaskIdParams


async def main(url, binding, file):
    blocking, streaming, polling = [
        await ClientFactory.connect(url, ClientConfig(supported_transports=[binding], **options))
        for options in ({"streaming": False}, {}, {"streaming": False, "polling": True})
    ]

    async def send(client, text, *parts, task_id=None):
        parts = [{"kind": "text", "text": text}, *parts]
        message = Message(message_id=str(uuid.uuid4()), role="user", parts=parts, task_id=task_id)
        return [task async for task, _ in client.send_message(message)][-1]

    def outcome(task):
        return [task.status.state.value, "".join(part.root.text for part in task.artifacts[0].parts)]

    files = [{"kind": "file", "file": {"bytes": base64.b64encode(bytes.fromhex(file)).decode()}}] if file else []
    sent = await send(blocking, "hi", *files)
    returned = b"".join(base64.b64decode(each.parts[0].root.file.bytes) for each in sent.artifacts[1:])
    asked = await send(streaming, "ask")
    answered = await send(streaming, "green", task_id=asked.id)

    hanging = TaskIdParams(id=(await send(polling, "hang")).id)
    events = streaming.resubscribe(hanging)
    await anext(events)
    canceled = await blocking.cancel_task(hanging)
    seen = {
        "sent": [*outcome(sent), returned.hex()],
        "asked": [asked.status.state.value, asked.status.message.parts[0].root.text],
        "answered": outcome(answered),
        "canceled": canceled.status.state.value,
        "subscription ended": [task.status.state.value async for task, _ in events][-1],
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
