"""Files that are too large, uploads and downloads that are cut, and places that fail."""

import asyncio
import itertools
import json
import os
import time

import pytest
from filing import CONTENT, TWO_CALLERS, begun_upload, chunks_of, copier, reader
from obstore.store import S3Store
from proxy import Proxy
from support import echo

import envoi
from envoi import Part, TaskState


async def refusal_on(answers):
    status = int((await answers.readuntil(b"\r\n\r\n")).split()[1])
    return status, json.loads(await answers.read(4096))["error"]["message"]


async def test_a_file_of_known_length_is_refused_before_it_is_read(serve, folder, tmp_path):
    server, client = await serve(echo, max_file_bytes=2_000_000)
    words = "The file 'a.bin' has 2.1 MB, which is more than the limit of 2 MB (max_file_bytes)"
    async with begun_upload(server, "content-length: 2000001") as (answers, _):
        assert await refusal_on(answers) == (413, words)
    with pytest.raises(envoi.HTTPError) as refusal:
        await client.upload(bytes(2_000_001), name="a.bin", progress=lambda *_: pytest.fail("It was sent"))
    assert (refusal.value.status_code, refusal.value.message, folder.leftovers()) == (413, words, [])
    assert (await client.upload(bytes(2_000_000))).url


async def test_a_file_of_unknown_length_is_refused_as_it_passes_the_limit(serve, place):
    server, client = await serve(echo, files=place.setting, max_file_bytes=1000)
    async with begun_upload(server, "transfer-encoding: chunked", b"3e9\r\n" + bytes(1001)) as (answers, _):
        assert await refusal_on(answers) == (
            413,
            "The file 'a.bin' is larger than the limit of 0.001 MB (max_file_bytes)",
        )
    with pytest.raises(envoi.HTTPError, match="larger than the limit"):
        await client.upload(itertools.repeat(b"endless"))
    await place.until(lambda: not place.leftovers())


async def test_a_callers_wrong_media_type_is_named_when_a_handler_saves_it(serve):
    reply = await (await serve(copier))[1].send(Part(raw=b"x", media_type="pdf"))
    assert reply.text.startswith("'pdf' is no media type")


async def test_a_handler_is_held_to_the_limit_too(serve, folder):
    @envoi.agent
    async def endless(ctx):
        return await ctx.step("save", lambda: ctx.save_file(itertools.repeat(bytes(1000)), name="a.bin"))

    reply = await (await serve(endless, max_file_bytes=50_000))[1].send("go")
    assert reply.state is TaskState.FAILED
    assert reply.text.startswith("The file 'a.bin' is larger than the limit of 0.05 MB (max_file_bytes). Reference")
    assert folder.leftovers() == []


@pytest.mark.parametrize("size", [3_000_000, 4_000_000_000])
async def test_a_file_that_is_too_large_for_a_server_without_uploads_is_called_that(start, connect, tmp_path, size):
    server = await start(reader, grpc=True, max_body_bytes=2_000_000)
    with (tmp_path / "a.bin").open("wb") as sparse:
        sparse.truncate(size)
    words = f"^The file 'a.bin' has {size // 10**6:,} MB, and is too large for this agent, which takes no uploads"
    for binding in "JSONRPC", "HTTP+JSON", "GRPC":
        with pytest.raises(envoi.HTTPError, match=words) as refusal:
            await connect(server.url, binding=binding).send(tmp_path / "a.bin")
        assert refusal.value.status_code == 413
        assert binding == "GRPC" or "inline files of 1.5 MB" in refusal.value.message


async def test_a_path_that_could_never_be_in_a_task_is_refused_before_it_is_read(connect, tmp_path):
    with (tmp_path / "a.bin").open("wb") as sparse:
        sparse.truncate(10**12)
    words = r"has 1,000,000 MB, which is more than the limit of 201\.3 MB \(max_output_bytes\)\. Save it with ctx"
    with pytest.raises(envoi.A2AError, match=words):
        await connect(envoi.agent(lambda ctx: tmp_path / "a.bin")).send("go")


async def test_an_endless_upload_to_a_server_without_uploads_ends(connect):
    with pytest.raises(envoi.HTTPError, match="too large for this agent"):
        await connect(echo).upload(itertools.repeat(bytes(1_000_000)))


@pytest.mark.slow
async def test_a_file_that_a_server_without_uploads_has_room_for_still_goes_inline(connect, tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(65_000_000))
    server = envoi.Server(reader, max_body_bytes=100_000_000)
    assert (await connect(server).send(tmp_path / "a.bin", history_length=0)).text == "raw:65000000"
    await server.stop()


async def test_unused_uploads_count_against_their_callers_quota_on_every_replica(serve, connect, place, sqlite):
    settings = {"files": place.setting, "store": sqlite, "auth": TWO_CALLERS, "max_unused_upload_bytes": 3000}
    one, two = [(await serve(reader, **settings))[0] for _ in range(2)]
    alice, again = connect(one.url, token="alice-token"), connect(two.url, token="alice-token")
    first = await alice.upload(chunks_of(bytes(2000)))
    for source in bytes(1001), chunks_of(bytes(1001), 100):
        with pytest.raises(envoi.HTTPError, match=r"0\.003 MB of uploads that no message has used"):
            await again.upload(source)
    await again.upload(bytes(1000))
    await connect(two.url, token="bob-token").upload(bytes(3000))
    await again.send(first)
    assert (await alice.upload(bytes(2000))).url


async def test_uploads_side_by_side_cannot_pass_the_quota(serve):
    _, client = await serve(echo, max_unused_upload_bytes=3000)
    outcomes = await asyncio.gather(*(client.upload(bytes(1000)) for _ in range(12)), return_exceptions=True)
    assert sum(isinstance(each, Part) for each in outcomes) <= 3


async def test_a_try_that_is_cut_does_not_free_the_quota_of_its_repeat(serve, folder, http):
    server, client = await serve(echo, max_unused_upload_bytes=3000)
    async with begun_upload(server, "content-length: 10\r\nidempotency-key: k"):
        await folder.until(lambda: any("/data-" in key for key in folder.listing()))
        repeat = await http.post(f"{server.url}/files:upload", content=bytes(2000), headers={"idempotency-key": "k"})
    await folder.until(lambda: sum("/unused/" in key for key in folder.listing()) < 2)
    with pytest.raises(envoi.HTTPError, match="no message has used"):
        await client.upload(bytes(2000))
    assert (await http.get(repeat.json()["url"])).content == bytes(2000)


async def test_an_uploads_key_is_refused_for_another_name_or_size(serve, http):
    server, _ = await serve(echo)

    async def upload(name, content):
        url = f"{server.url}/files:upload?name={name}"
        return await http.post(url, content=content, headers={"idempotency-key": "k"})

    assert [(await upload("a.txt", b"one")).status_code for _ in range(2)] == [201, 201]
    for refused in await upload("b.txt", b"one"), await upload("a.txt", b"other"):
        assert (refused.status_code, "already used for a different file" in refused.text) == (400, True)


async def test_an_upload_counts_while_it_goes_on_and_not_for_long_after_a_crash(serve, folder):
    server, client = await serve(echo, max_unused_upload_bytes=3000, request_timeout=0.5)
    async with begun_upload(server, "content-length: 2000") as (_, connection):
        await folder.until(folder.ids)
        (marker,) = folder.setting.glob("*/unused/*/*")
        began = marker.stat().st_mtime
        while marker.stat().st_mtime < began + 1.2:  # That is longer than its lease.
            connection.write(b"x")
            await asyncio.sleep(0.05)
        with pytest.raises(envoi.HTTPError, match="no message has used"):
            await client.upload(bytes(2000))
    await folder.until(lambda: not folder.leftovers())
    marker.parent.mkdir(exist_ok=True)
    marker.touch()  # As a crash would have left it, two seconds ago.
    os.utime(marker, (time.time() - 2,) * 2)
    assert all(await asyncio.gather(*(client.upload(iter([bytes(600)])) for _ in range(3))))


async def test_a_long_upload_of_unknown_length_and_the_number_of_uploads_count_too(serve, folder):
    _, client = await serve(echo, max_unused_upload_bytes=40_000_000)
    with pytest.raises(envoi.HTTPError, match="40 MB of uploads"):
        await client.upload(itertools.repeat(bytes(1_000_000), 41))
    await client.upload(itertools.repeat(bytes(1_000_000), 39))
    (marker,) = folder.setting.glob("*/unused/*/*")
    for number in range(999):
        marker.with_name(f"{number:056x}.0.done").touch()
    with pytest.raises(envoi.HTTPError, match="1,000 uploads that no message has used"):
        await client.upload(b"x")


@pytest.mark.parametrize("ending", ["cut", "stall"])
async def test_an_upload_that_is_cut_leaves_nothing(serve, place, ending):
    server, _ = await serve(echo, files=place.setting, request_timeout=2 if ending == "stall" else 60)
    async with begun_upload(server, "content-length: 50000000", CONTENT) as (answers, _):
        await place.until(place.ids)
        if ending == "stall":
            assert await refusal_on(answers) == (408, "The upload sent nothing for 2 seconds (request_timeout)")
    await place.until(lambda: not place.leftovers())


async def test_what_a_source_raises_is_passed_on_and_leaves_nothing(serve, connect, place, tmp_path):
    async def failing():
        yield CONTENT
        raise PermissionError("the source's own")

    @envoi.agent
    async def saver(ctx):
        with pytest.raises(PermissionError, match="the source's own"):
            await ctx.save_file(failing())
        return "seen"

    server, client = await serve(saver, files=place.setting)
    assert (await client.send("go")).text == "seen"
    for each in client, connect(server):
        with pytest.raises(PermissionError, match="the source's own"):
            await each.upload(failing())
    await place.until(lambda: not place.leftovers())


async def test_wrong_arguments_say_what_is_wrong(serve, tmp_path):
    _, client = await serve(echo)
    (growing := tmp_path / "growing").write_bytes(CONTENT)
    for source, options, error, words in [
        (tmp_path / "missing", {}, FileNotFoundError, "missing"),
        (tmp_path, {}, IsADirectoryError, "directory"),
        (7, {}, TypeError, "not int"),
        (["text"], {}, TypeError, "must be bytes, not str"),
        (b"x", {"media_type": "a/b\r\nx: y"}, ValueError, "no media type"),
        (b"x", {"name": "n" * 1001}, ValueError, "1,000 characters"),
        (growing, {"progress": lambda *_: growing.write_bytes(CONTENT * 2)}, ValueError, "changed its size"),
    ]:
        with pytest.raises(error, match=words):
            await client.upload(source, **options)


@pytest.mark.parametrize(
    ("query", "headers", "words"),
    [
        ("", {"content-type": "multipart/form-data; boundary=x"}, "not in a form"),
        ("", {"content-encoding": "gzip"}, "no Content-Encoding"),
        ("", {"content-type": "nonsense"}, "no media type"),
        ("name=%FF", {}, "must be UTF-8"),
    ],
)
async def test_an_upload_that_would_not_be_the_file_is_refused(serve, http, query, headers, words):
    server, _ = await serve(echo)
    response = await http.post(f"{server.url}/files:upload?{query}", content=b"x", headers=headers)
    assert (response.status_code, words in response.text) == (400, True)


async def test_a_full_disk_is_called_that_and_leaves_nothing(studio, connect, folder, tmp_path):
    process = await studio("--files", folder.setting, "--store", "memory:", disk_bytes=2_000_000)
    client = connect(process.url)
    with pytest.raises(envoi.HTTPError, match="The file store is full") as refusal:
        await client.upload(CONTENT * 3)
    assert refusal.value.status_code == 507
    assert (await client.send("huge")).text.startswith("The file store is full. Reference")
    assert folder.leftovers() == []
    assert (await client.send(await client.upload(b"small"))).files


@pytest.mark.slow
async def test_a_store_that_is_down_gives_clear_errors_and_comes_back(serve, s3, bucket, http, tmp_path):
    budget = [10**12]
    async with Proxy(s3.url, iter(lambda: budget[0], None)) as proxy:
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        _, client = await serve(copier, files=S3Store.from_url(bucket.setting, endpoint=proxy.url, **options))
        part = await client.upload(b"x")
        budget[0] = 0
        for connection in proxy.answers_to:
            connection.close()
        for call in client.upload(CONTENT, retries=0), client.send(part, retries=0), client.download(part, tmp_path):
            with pytest.raises(envoi.HTTPError, match=r"503 .*: The file store is not available\. Reference: \w+$"):
                await call
        assert (await client.send(Part(raw=b"x"))).text.startswith("The file store is not available. Reference")
        assert (await client.send("no files")).state is TaskState.COMPLETED
        budget[0] = 10**12
        assert (await http.get((await client.send(part)).files[0].url)).content == b"x"
    assert [*tmp_path.glob(".envoi-*")] == []


@pytest.mark.slow
async def test_a_handler_may_take_longer_over_a_file_than_the_object_store_gives_a_request(serve, bucket):
    @envoi.agent
    async def slow(ctx):
        chunks = ctx.read_file(ctx.files[0])
        first = await anext(chunks)
        await asyncio.sleep(2.5)
        return str(first + b"".join([chunk async for chunk in chunks]) == CONTENT * 5)

    _, client = await serve(echo, files=bucket.setting, namespace="one")
    part = await client.upload(CONTENT * 5)
    options = {"client_options": {"allow_http": True, "timeout": "2s"}, "retry_config": {"max_retries": 0}}
    _, client = await serve(slow, files=S3Store.from_url(bucket.setting, **options), namespace="one")
    assert (await client.send(part)).text == "True"


@pytest.mark.slow
async def test_a_place_that_cannot_be_used_stops_the_start(start, tmp_path, bucket, monkeypatch):
    (tmp_path / "taken").touch()
    with pytest.raises(envoi.StoreError, match=r"The folder for files, .*taken, cannot be used: Not a directory"):
        await start(echo, files=tmp_path / "taken")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(envoi.StoreError, match=r"object store for files has failed.*403") as refusal:
        await start(echo, files=bucket.setting)
    assert "wrong-secret" not in str(refusal.value)


@pytest.mark.parametrize(("change", "words"), [(b"", "is damaged"), (b'{"format":3,', "needs a newer Envoi")])
async def test_a_key_that_cannot_be_read_is_never_replaced(serve, folder, change, words):
    await (await serve(echo))[0].stop()
    (key,) = folder.setting.glob("*/key")
    key.write_bytes(changed := key.read_bytes().replace(b'{"format":2,', change))
    with pytest.raises(envoi.StoreError, match=words):
        await serve(echo)
    assert key.read_bytes() == changed


async def test_a_file_that_was_damaged_in_its_place_is_never_taken_for_whole(serve, connect, folder, tmp_path):
    server, client = await serve(reader)
    part = await client.upload(CONTENT)
    next(folder.setting.glob("*/files/*/data-*")).write_bytes(CONTENT[:3_000_000])
    assert (await client.send(part)).text.startswith("The file store is not available")
    for each in client, connect(server):
        with pytest.raises(envoi.TransportError):
            await each.download(part, f"{tmp_path}/out/", retries=0)
    assert [*(tmp_path / "out").iterdir()] == []


async def test_a_download_that_is_cut_goes_on_where_it_was(serve, connect, tmp_path):
    server, client = await serve(echo)
    part = await client.upload(CONTENT)
    async with Proxy(server.url, itertools.repeat(2_500_000)) as proxy:
        part.url = part.url.replace(server.url, proxy.url)
        assert (await client.download(part, tmp_path)).read_bytes() == CONTENT
        assert proxy.cuts == 4


async def test_a_download_replaces_a_file_only_when_told_to_and_when_it_is_whole(serve, tmp_path):
    server, client = await serve(echo)
    part, out = await client.upload(CONTENT, name="a.bin"), tmp_path / "out"
    out.mkdir()
    (out / "a.bin").write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        await client.download(part, out / "a.bin")
    with pytest.raises(FileNotFoundError, match="nowhere/a"):
        await client.download(part, out / "nowhere/a")
    async with Proxy(server.url, itertools.repeat(2_500_000)) as proxy:
        with pytest.raises(envoi.TransportError):
            await client.download(
                Part(url=part.url.replace(server.url, proxy.url)), out / "a.bin", overwrite=True, retries=0
            )
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {"a.bin": b"mine"}
    assert await client.download(part, out) == out / "a-2.bin"
    assert (await client.download(part, out / "a.bin", overwrite=True)).read_bytes() == CONTENT


async def test_a_reader_who_stalls_is_let_go(serve, http, caplog):
    _, client = await serve(echo, request_timeout=1)
    part = await client.upload(CONTENT * 3)
    async with http.stream("GET", part.url):
        while "its reader had stalled" not in caplog.text:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert (await http.get(part.url, headers={"range": "bytes=0-9"})).content == CONTENT[:10]
