"""Files go in by upload and come out by URL."""

import asyncio
import io

import httpx2
import pytest
from fastapi import FastAPI, Request
from filing import CONTENT, chunks_of, content_of, copier, id_of, reader
from obstore.store import MemoryStore
from support import collect, echo

import envoi
from envoi import Part, TaskState
from envoi.testing import TestServer, check_replays


async def test_a_file_comes_back_byte_for_byte_and_is_never_in_the_task(serve, place, tmp_path):
    _, client = await serve(copier, files=place.setting, max_body_bytes=100_000)
    (tmp_path / "in.mp4").write_bytes(CONTENT)
    reply = await client.send(tmp_path / "in.mp4")
    (part,) = reply.files
    assert (part.filename, part.media_type) == ("in.mp4", "video/mp4")
    assert len(reply.task.to_json()) < 2000
    assert (await client.download(part, tmp_path / "out.mp4")).read_bytes() == CONTENT


async def test_every_dialect_uploads_and_gets_a_url(start, connect, folder, dialect, http):
    server = await start(copier, grpc=True, files=folder.setting, max_body_bytes=10_000)
    client = connect(server.url, **dialect.options)
    file = Part(raw=CONTENT[:50_000], filename="a.bin")
    for reply in await client.send(file), (await collect(client.stream(file)))[-1].reply:
        assert (await http.get(reply.files[0].url)).content == file.raw


async def test_only_what_does_not_fit_is_uploaded(serve, tmp_path):
    _, client = await serve(reader, max_body_bytes=4_000_000)
    sizes = 10, 2_500_000, 1_500_000, 1_200_000
    for size in sizes:
        (tmp_path / str(size)).write_bytes(bytes(size))
    assert (await client.send(tmp_path / "2500000")).text == "raw:2500000"
    reply = await client.send(*(tmp_path / str(size) for size in sizes))
    assert reply.text == "raw:10 url:2500000 raw:1500000 raw:1200000"
    assert "url" not in (await client.send(*[Part(raw=bytes(2800))] * 1000)).text


@pytest.mark.parametrize("size", [0, 1, 1024 * 1024, 3_000_000])
@pytest.mark.parametrize("form", ["path", "str", "bytes", "open file", "iterator", "async iterator"])
async def test_a_file_may_be_given_in_any_form(serve, tmp_path, http, form, size):
    content = CONTENT[:size]
    (path := tmp_path / "a.bin").write_bytes(content)
    forms = {
        "path": lambda: path,
        "str": lambda: str(path),
        "bytes": lambda: content,
        "open file": lambda: io.BytesIO(content),
        "iterator": lambda: iter([content[:7], bytearray(content[7:])]),
        "async iterator": lambda: chunks_of(content),
    }

    @envoi.agent
    async def saver(ctx):
        return await ctx.save_file(forms[form]())

    _, client = await serve(saver)
    for part in await client.upload(forms[form]()), (await client.send("go")).files[0]:
        assert (await http.get(part.url)).content == content


async def test_an_empty_file_is_a_file(serve, place, http):
    _, client = await serve(copier, files=place.setting)
    response = await http.get((await client.send(await client.upload(b"", name="empty.txt"))).files[0].url)
    assert (response.status_code, response.content) == (200, b"")


async def test_progress_is_told_both_ways(serve, tmp_path):
    _, client = await serve(echo)
    up, down = [], []
    part = await client.upload(CONTENT, progress=lambda *counts: up.append(counts))
    await client.download(part, tmp_path / "a", progress=lambda *counts: down.append(counts))
    for told in up, down:
        assert told == sorted(told)
        assert told[0][0] < told[-1][0] == told[-1][1] == len(CONTENT)


def test_a_plain_handler_and_a_sync_client(tmp_path):
    @envoi.agent
    def shout(ctx):
        return ctx.sync.save_file((chunk.upper() for chunk in ctx.sync.read_file(ctx.files[0])), name="loud.txt")

    server = envoi.Server(shout, files=tmp_path / "files", public_url="https://agent.invalid/x")
    with envoi.SyncClient(server) as client:
        (part,) = client.send(client.upload(b"quiet " * 500_000)).files
        assert part.url.startswith("https://agent.invalid/x/files/")
        assert client.download(part, tmp_path).read_bytes() == b"QUIET " * 500_000


async def test_a_skill_takes_an_upload_and_returns_a_file_in_its_data(serve, http):
    agent = envoi.Agent(card=envoi.AgentCard(name="scans"))

    @agent.before_task
    async def scan(ctx):
        if ctx.files and await content_of(ctx, ctx.files[0]) == b"virus":
            raise envoi.InvalidParamsError("Infected")

    @agent.skill
    async def flip(ctx: envoi.Context, page: Part) -> dict[str, Part]:
        return {"flipped": await ctx.save_file((await content_of(ctx, page))[::-1])}

    _, client = await serve(agent)
    page = await client.upload(b"abc")
    for content in page, {"page": page}:
        assert (await http.get((await client.send(content)).parse(dict[str, Part])["flipped"].url)).content == b"cba"
    with pytest.raises(envoi.InvalidParamsError, match="Infected"):
        await client.send(await client.upload(b"virus"))


async def test_a_keyed_send_of_a_large_file_can_be_repeated(serve, folder, tmp_path):
    _, client = await serve(reader, max_body_bytes=100_000)
    (path := tmp_path / "a.bin").write_bytes(CONTENT)
    first, second = await asyncio.gather(*(client.send(path, idempotency_key="k") for _ in range(2)))
    assert first.task.id == second.task.id == (await client.send(path, idempotency_key="k")).task.id
    assert len([key for key in folder.listing() if "/data-" in key]) == 1
    path.write_bytes(CONTENT[::-1])
    with pytest.raises(envoi.InvalidParamsError, match="different message"):
        await client.send(path, idempotency_key="k")


async def test_a_saved_file_is_a_steps_result_across_pauses(folder):
    saved = []

    @envoi.agent
    async def editor(ctx):
        async def render() -> Part:
            saved.append(await ctx.save_file(b"draft", name="draft.txt"))
            return saved[-1]

        draft = await ctx.step("render", render)
        await ctx.sleep(86_400)
        extra = await ctx.ask("Anything else?", envoi.Message)
        yield (await content_of(ctx, draft) + await content_of(ctx, extra.parts[0])).decode()
        yield draft

    async with TestServer(editor, files=folder.setting) as server:
        await server.send("go")
        await server.advance(86_400)
        reply = await server.send(await server.client.upload(b" and more"))
    assert reply.text == "draft and more"
    assert [*map(id_of, reply.files)] == [*map(id_of, saved)]


async def test_replays_can_be_checked_although_each_run_has_other_addresses(folder):
    @envoi.agent
    async def maker(ctx):
        yield await ctx.step("save", lambda: ctx.save_file(b"x", name="a.txt"), type=Part)

    states = []

    async def conversation(server):
        states.append((await server.send("go")).state)

    await check_replays(maker, conversation, files=folder.setting)
    assert states == [TaskState.COMPLETED] * 3


async def test_a_file_that_is_saved_outside_of_a_step_is_shown_once_and_its_doubles_go(serve, folder):
    @envoi.agent
    async def careless(ctx):
        part = await ctx.save_file(b"again and again")
        yield part
        name = await ctx.step("name", id_of, part)
        await ctx.ask("Go on?")
        yield name

    _, client = await serve(careless, keep_uploads=0.2)
    asked = await client.send("go")
    reply = await client.send("yes", task_id=asked.task.id)
    assert (reply.text, reply.files) == (id_of(asked.files[0]), [])
    await folder.until_only(asked.files[0])


async def test_an_obstore_store_may_be_given_as_it_is(serve, http):
    _, client = await serve(copier, files=MemoryStore())
    assert (await http.get((await client.send(await client.upload(CONTENT))).files[0].url)).content == CONTENT


@pytest.mark.parametrize("way", ["mount", "route"])
async def test_it_works_inside_of_a_host_app(folder, cleanup, connect, tmp_path, way):
    server, app = envoi.Server(copier, files=folder.setting, rpc_path="/rpc"), FastAPI()
    cleanup.push_async_callback(server.stop)
    if way == "mount":
        app.mount("/agents/one", server)
    else:

        @app.api_route("/agents/one/{rest:path}", methods=["GET", "POST"])
        async def route(request: Request):
            return await server.handle(request)

    http = await cleanup.enter_async_context(httpx2.AsyncClient(transport=httpx2.ASGITransport(app)))
    client = connect("http://host.invalid/agents/one", http_client=http)
    (part,) = (await client.send(await client.upload(CONTENT[:3_000_000]))).files
    assert part.url.startswith("http://host.invalid/agents/one/files/")
    assert (await client.download(part, tmp_path)).read_bytes() == CONTENT[:3_000_000]


async def test_without_files_there_is_no_extension_and_bytes_go_inline(start, connect, http, tmp_path):
    server = await start(reader)
    client = connect(server.url)
    assert (await client.card()).capabilities.extensions == []
    part = await client.upload(chunks_of(CONTENT), name="a.png")
    assert part == Part(raw=CONTENT, filename="a.png", media_type="image/png")
    assert (await client.send(part)).text == f"raw:{len(CONTENT)}"
    assert (await client.download(part, tmp_path)).read_bytes() == CONTENT
    assert "keeps no files" in (await http.post(f"{server.url}/files:upload", content=b"x")).text


async def test_saving_without_a_place_says_what_to_set(connect):
    reply = await connect(copier).send(Part(raw=b"x"))
    assert reply.state is TaskState.FAILED
    assert "Give the Server files=" in reply.text


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"files": "ftp://me:secret@host/x"}, ValueError, "^Unknown place for files 'ftp'. Use a folder"),
        ({"files": ""}, TypeError, "files must be a folder"),
        ({"files": 7}, TypeError, "files must be a folder"),
        ({"max_file_bytes": 0}, ValueError, "max_file_bytes must be a positive"),
        ({"keep_uploads": None}, ValueError, "keep_uploads must be a positive"),
        ({"allow_files_from": ["http://a/"]}, ValueError, "allow_files_from takes hosts"),
    ],
)
def test_a_wrong_setting_is_refused(settings, error, words):
    with pytest.raises(error, match=words):
        envoi.Server(echo, **settings)


async def test_a_server_with_only_grpc_needs_an_address_for_its_files(folder):
    with pytest.raises(ValueError, match="needs a port or a public_url"):
        await envoi.Server(echo, files=folder.setting).start(port=None, grpc_port=0)
