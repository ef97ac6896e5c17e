"""One SDK's client, with every reply checked. Arguments: CLIENT PORT

Each line of its input names some work and how much of it. It prints the seconds that this took, and its own CPU time.
"""

import asyncio
import sys
import time
import uuid

CALLERS = 32


async def envois(url):
    import envoi

    client = envoi.Client(url)

    async def send(text):
        return (await client.send(text)).raise_for_state().text

    async def stream(text):
        return [update.text async for update in client.stream(text) if update.text]

    return send, stream


async def a2a_sdks(url):
    import httpx
    from a2a import types
    from a2a.client import ClientConfig, create_client

    # Its default pool keeps only 20 connections, and its default timeout is 5 seconds.
    http = httpx.AsyncClient(timeout=600, limits=httpx.Limits(max_keepalive_connections=CALLERS))
    blocking, streaming = [
        await create_client(url, ClientConfig(streaming=on, httpx_client=http)) for on in (False, True)
    ]

    def request(text):
        message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)])
        return types.SendMessageRequest(message=message)

    async def send(text):
        (response,) = [each async for each in blocking.send_message(request(text))]
        return response.task.artifacts[0].parts[0].text

    async def stream(text):
        events = streaming.send_message(request(text))
        return [part.text async for event in events for part in event.artifact_update.artifact.parts]

    return send, stream


async def main(client, port):
    send, stream = await {"Envoi": envois, "a2a-sdk": a2a_sdks}[client](f"http://127.0.0.1:{port}")

    async def caller(numbers):
        for number in numbers:
            if await send(f"hello {number}") != f"echo: hello {number}":
                sys.exit("A wrong reply")

    async def calls(count):
        numbers = iter(range(count))
        await asyncio.gather(*(caller(numbers) for _ in range(CALLERS)))

    async def chunks(count):
        if await stream(str(count)) != [f"token {number} " for number in range(count)]:
            sys.exit("A wrong stream")

    kinds = {"calls": calls, "lone-calls": lambda count: caller(range(count)), "chunks": chunks}
    while line := await asyncio.to_thread(sys.stdin.readline):
        work, count = line.split()
        began, cpu_before = time.perf_counter(), time.process_time()
        await kinds[work](int(count))
        print([time.perf_counter() - began, time.process_time() - cpu_before], flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
