"""Gateways and `ctx.call` pass files on by reference."""

import pytest
from filing import CONTENT, TWO_CALLERS, Folder, Site, answer, content_of, copier, id_of, reader, until_expired
from support import collect

import envoi
from envoi import Part, TaskStatus


@pytest.fixture
def backend(start, tmp_path):
    async def backend(agent, **settings):
        return await start(agent, **{"files": tmp_path / "theirs", "max_body_bytes": 100_000, **settings})

    return backend


async def test_a_gateway_uploads_what_it_is_sent_and_keeps_what_comes_back(serve, backend, place, http):
    behind = await backend(copier, auth=TWO_CALLERS)
    gateway, client = await serve(envoi.RemoteAgent(behind.url, token="bob-token"), files=place.setting)
    uploaded = await client.upload(CONTENT, name="in.mp4")
    inline = Part(raw=CONTENT[:200_000], filename="fits here only.txt")
    sent = await client.send(uploaded, inline)
    streamed = (await collect(client.stream(uploaded, inline)))[-1].reply
    await behind.stop()
    for reply in sent, streamed:
        files = (await client.wait(reply.task.id)).files
        assert [(each.filename, each.url.startswith(gateway.url)) for each in files] == [
            ("in.mp4", True),
            ("fits here only.txt", True),
        ]
        assert [(await http.get(each.url)).content for each in files] == [CONTENT, inline.raw]


async def test_a_gateway_copies_a_file_once_however_many_turns_show_it(serve, backend, folder):
    @envoi.agent
    async def asker(ctx):
        yield await ctx.save_file(ctx.text.encode())
        yield TaskStatus.input_required("More?")

    _, client = await serve(envoi.RemoteAgent((await backend(asker)).url))
    first = await client.send("one")
    second = await client.send("two", task_id=first.task.id)
    assert len(second.files) == 1
    assert folder.ids() == {id_of(first.files[0]), id_of(second.files[0])}


async def test_a_gateways_caller_is_told_of_the_limit_behind_it(serve, backend, tmp_path):
    for limit in "max_file_bytes", "max_unused_upload_bytes":
        behind = await backend(reader, **{limit: 1000})
        _, client = await serve(envoi.RemoteAgent(behind.url))
        with pytest.raises(envoi.InvalidParamsError, match=limit) as refusal:
            await client.send(await client.upload(bytes(2000)), await client.upload(b"fits"))
        assert (behind.url in refusal.value.message, Folder(tmp_path / "theirs").leftovers()) == (False, [])


async def test_an_agent_without_uploads_gets_a_fresh_address(serve, backend, http):
    behind = await backend(reader, files=None, allow_files_from=["127.0.0.1"])
    _, client = await serve(envoi.RemoteAgent(behind.url), file_url_lifetime=1)
    part = await client.upload(CONTENT)
    await until_expired(http, part)
    assert (await client.send(part)).text == f"url:{len(CONTENT)}"


async def test_a_gateway_without_files_offers_no_uploads_and_passes_addresses_as_they_are(start, connect, backend):
    behind = await backend(copier)
    client = connect((await start(envoi.RemoteAgent(behind.url))).url)
    assert (await client.card()).capabilities.extensions == []
    assert (await client.send(Part(raw=bytes(200_000)))).files[0].url.startswith(behind.url)


async def test_an_address_that_is_not_the_agents_own_file_is_never_fetched(serve, backend):
    async with Site() as site:
        url = f"{site.url}/files/{'a' * 56}/x?expires=1&signature=0"
        site.pages[f"files/{'a' * 56}/x"] = answer(body=b"inner")

        @envoi.agent
        async def pointer(ctx):
            return Part(url=url)

        _, client = await serve(envoi.RemoteAgent((await backend(pointer)).url))
        assert ((await client.send("go")).files[0].url, site.requests) == (url, [])


@pytest.mark.parametrize("where", ["remote", "in this process"])
async def test_a_childs_files_become_the_parents_own(serve, backend, folder, sqlite, tmp_path, http, where):
    behind = await backend(copier)
    child = envoi.RemoteAgent(behind.url) if where == "remote" else copier
    (tmp_path / "local.bin").write_bytes(CONTENT[::-1])

    @envoi.agent
    async def parent(ctx):
        reply = await ctx.call(child, *ctx.files, tmp_path / "local.bin")
        await ctx.ask(" ".join(map(id_of, reply.files)))
        yield str([await content_of(ctx, each) for each in reply.files] == [CONTENT, CONTENT[::-1]])
        yield reply.files[0]

    server, client = await serve(parent, store=sqlite, max_body_bytes=100_000)
    asked = await client.send(await client.upload(CONTENT))
    await behind.stop()
    holds = [f"*/files/{each}/hold.*.{asked.task.id}" for each in asked.text.split()]
    await folder.until(lambda: all([*folder.setting.glob(hold)] for hold in holds))
    (tmp_path / "local.bin").write_bytes(CONTENT)
    reply = await client.send("go on", task_id=asked.task.id)
    assert (reply.text, reply.files[0].url.startswith(server.url)) == ("True", True)
    assert (await http.get(reply.files[0].url)).content == CONTENT


async def test_a_child_in_this_process_knows_its_parents_address(serve, http):
    @envoi.agent
    async def linker(ctx):
        return (await ctx.save_file(b"x")).url

    @envoi.agent
    async def parent(ctx):
        return (await ctx.call(linker, "go")).text

    _, client = await serve(parent, base_path="/desk")
    assert (await http.get((await client.send("go")).text)).content == b"x"


async def test_delegate_uploads_a_path(serve, backend, tmp_path):
    remote = envoi.RemoteAgent((await backend(reader)).url)
    (tmp_path / "a.bin").write_bytes(CONTENT)

    @envoi.agent
    async def front(ctx):
        await remote.delegate(ctx, tmp_path / "a.bin", await ctx.save_file(b"saved"))

    assert (await (await serve(front))[1].send("go")).text == f"url:{len(CONTENT)} url:5"
