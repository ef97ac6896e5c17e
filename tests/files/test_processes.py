"""Files with real processes: replicas, kill -9, the command, and other people's clients."""

import asyncio
import contextlib
import filecmp
import json
import os
import pty
import shutil
import subprocess

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Role, SendMessageRequest
from a2a.types import Part as TheirPart
from filing import CONTENT, Folder, begun_upload, copier, id_of
from processes import ENVOI, run
from services import find, free_port

from envoi import Part

pytestmark = pytest.mark.slow


async def command(*words, **options):
    result = await asyncio.to_thread(run, *words, **options)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(("shared", "place"), [("sqlite", "folder"), ("postgres", "bucket")], indirect=True)
async def test_one_replica_takes_a_file_another_reads_it_and_a_third_serves_the_result(
    studio, connect, shared, place, tmp_path
):
    options = "--store", shared, "--files", place.setting, "--role"
    first, second, third = await asyncio.gather(*(studio(*options, role) for role in ("requests", "turns", "requests")))
    client = connect(first.url)
    task_id = (await client.send(await client.upload(CONTENT))).raise_for_state().task.id
    first.kill()
    second.kill()
    client = connect(third.url)
    (part,) = (await client.wait(task_id)).files
    assert part.url.startswith(third.url)
    assert (await client.download(part, tmp_path)).read_bytes() == CONTENT


async def test_after_a_kill_a_steps_file_is_not_made_again(studio, connect, place, sqlite, http):
    options = "--store", sqlite, "--files", place.setting
    first = await studio(*options)
    client = connect(first.url)
    task_id = (await client.send("step", await client.upload(CONTENT), wait=False)).task.id
    recorded = Part(url=(await first.says(r"recorded (\S+)"))[1])
    first.kill()
    (part,) = (await connect((await studio(*options)).url).wait(task_id)).files
    assert (id_of(part), (await http.get(part.url)).content) == (id_of(recorded), CONTENT)


async def test_what_a_kill_rolls_back_or_cuts_off_is_swept(studio, connect, place, sqlite, http):
    options = "--store", sqlite, "--files", place.setting
    first = await studio(*options)
    task_id = (await connect(first.url).send("roll back", wait=False)).task.id
    await first.says("half saved")
    async with begun_upload(first, "content-length: 50000000", CONTENT):
        await place.until(lambda: len(place.ids()) == 3)
        first.kill()
    (part,) = (await connect((await studio(*options, keep_uploads=1)).url).wait(task_id)).files
    await place.until_only(part)
    assert (await http.get(part.url)).content == b"attempt 2"


async def test_a_download_outlasts_a_kill_of_its_server(studio, connect, tmp_path):
    port = free_port()
    process = await studio(port=port)
    client = connect(process.url, resume_timeout=60)
    part, restarts = await client.upload(CONTENT * 5), []

    def kill_once(done, total):
        if not restarts:
            process.kill()
            restarts.append(asyncio.ensure_future(studio(port=port)))

    assert (await client.download(part, tmp_path, progress=kill_once)).read_bytes() == CONTENT * 5
    await restarts[0]


async def test_a_gateway_that_is_killed_rejoins_and_keeps_one_copy(studio, connect, tmp_path, http):
    port = free_port()
    behind = await studio("--store", "sqlite:///behind.db", port=port)
    gateway = await studio(remote=behind.url)
    client = connect(gateway.url)
    upload = await client.upload(CONTENT)
    task_id = (await client.send("step", upload, wait=False)).task.id
    await behind.says("recorded")
    gateway.kill()
    behind.kill()
    await studio("--store", "sqlite:///behind.db", port=port)
    (part,) = (await connect((await studio(remote=behind.url)).url).wait(task_id)).files
    assert (await http.get(part.url)).content == CONTENT
    assert Folder(tmp_path / ".envoi/tasks.db-files").ids() == {id_of(upload), id_of(part)}
    assert len(Folder(tmp_path / "behind.db-files").ids()) == 2


async def test_serve_has_a_folder_beside_its_store_and_a_file_that_fits_stays_inline(studio, connect, tmp_path):
    client = connect((await studio("--workers", 2)).url)
    (tmp_path / "a.bin").write_bytes(CONTENT)
    assert (await client.send("released", tmp_path / "a.bin", history_length=0)).text == f"{len(CONTENT)} bytes"
    part = await client.upload(b"x")
    assert Folder(tmp_path / ".envoi/tasks.db-files").ids() == {id_of(part)}


@pytest.mark.parametrize("first_sight", ["send", "get", "subscribe", "download"])
async def test_a_replica_finds_the_default_folder_once_another_has_made_it(
    studio, connect, http, tmp_path, first_sight
):
    first, second = await asyncio.gather(studio(), studio("--role", "requests"))
    one, other = connect(first.url), connect(second.url)
    assert not (tmp_path / ".envoi/tasks.db-files").exists()
    part = await one.upload(b"x")
    task_id = (await one.send("step", part, wait=False)).task.id
    if first_sight == "send":
        task = (await other.send(part)).task
    elif first_sight == "get":
        task = await other.get_task(task_id)
    elif first_sight == "subscribe":
        async with contextlib.aclosing(other.subscribe(task_id)) as updates:
            task = (await anext(updates)).task
    url = part.url.replace(first.url, second.url) if first_sight == "download" else task.history[0].parts[-1].url
    assert (url.startswith(second.url), (await http.get(url)).content) == (True, b"x")


async def test_serve_passes_its_flags_to_workers(studio, connect, serve, tmp_path):
    elsewhere = await (await serve(copier))[1].upload(b"far away")
    process = await studio("--workers", 2, "--files", "kept", "--allow-files-from", "127.0.0.1")
    (part,) = (await connect(process.url).send(elsewhere)).files
    assert Folder(tmp_path / "kept").ids() == {id_of(part)}


async def test_the_command_sends_and_saves_with_progress(studio, tmp_path):
    url = (await studio(max_body_bytes=100_000)).url
    (tmp_path / "in.bin").write_bytes(CONTENT)
    sent = await command(*ENVOI, "send", url, "--file", "in.bin", "--save", "out", "-o", "json", cwd=tmp_path)
    assert "Uploading in.bin: 100% of 11.1 MB" in sent.stderr
    assert "Downloading copy.bin: 100% of 11.1 MB" in sent.stderr
    await command(*ENVOI, "task", "download", url, json.loads(sent.stdout)["task"]["id"], "out", cwd=tmp_path)
    assert [(tmp_path / "out" / name).read_bytes() for name in ("copy.bin", "copy-2.bin")] == [CONTENT] * 2
    measured = await command(*ENVOI, "send", url, "--skill", "measure", "scan=in.bin", cwd=tmp_path)
    assert measured.stdout == f"url {len(CONTENT)}\n"


async def test_in_a_terminal_progress_is_a_bar_and_a_name_stays_text(studio, tmp_path):
    url = (await studio(max_body_bytes=100_000)).url
    (tmp_path / "[red]\x1b[2Jin.bin").write_bytes(CONTENT)
    ours, theirs = pty.openpty()
    words = [*ENVOI, "send", url, "--file", "[red]\x1b[2Jin.bin", "--save", "out"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "150"}
    process = await asyncio.create_subprocess_exec(*words, cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = await asyncio.to_thread(subprocess.run, "cat", stdin=ours, capture_output=True, text=True)
    os.close(ours)
    assert await process.wait() == 0
    assert "Uploading [red]\\x1b[2Jin.bin" in shown.stdout
    assert all(words in shown.stdout for words in ("Downloading copy.bin", "━", "100%", "Saved out/copy.bin"))


async def test_curl_uploads_and_the_official_client_sends_and_both_fetch_the_result(serve, place, tmp_path):
    server, _ = await serve(copier, files=place.setting)
    (tmp_path / "in").write_bytes(CONTENT)
    curl = find("curl"), "-fsS"
    uploaded = await command(
        *curl, "-X", "POST", "-T", tmp_path / "in", f"{server.url}/files:upload?name=my%20talk.mp4"
    )
    described = json.loads(uploaded.stdout)
    part = TheirPart(url=described["url"], filename=described["filename"], media_type=described["mediaType"])
    request = SendMessageRequest(message=Message(message_id="m", role=Role.ROLE_USER, parts=[part]))
    async with httpx.AsyncClient() as http:
        client = await create_client(server.url, ClientConfig(httpx_client=http, streaming=False))
        (event,) = [event async for event in client.send_message(request)]
        url = event.task.artifacts[0].parts[0].url
        response = await http.get(url)
    assert (response.headers["content-type"], response.content) == ("video/mp4", CONTENT)
    await command(*curl, "-OJ", url, cwd=tmp_path)
    (tmp_path / "half").write_bytes(CONTENT[:5_000_000])
    await command(*curl, "-C", "-", "-o", "half", url, cwd=tmp_path)
    assert [(tmp_path / name).read_bytes() for name in ("my talk.mp4", "half")] == [CONTENT] * 2


async def test_a_gigabyte_goes_in_and_comes_out(studio, connect, place, tmp_path, cleanup):
    original, copy = tmp_path / "in.bin", tmp_path / "out.bin"
    cleanup.callback(shutil.rmtree, tmp_path)
    with original.open("wb") as file:
        file.writelines(b"%08d" % number + CONTENT[number : number + 9_999_992] for number in range(100))
    process = await studio("--files", place.setting)
    client = connect(process.url, timeout=280)
    await client.download((await client.send(original)).files[0], copy)
    assert copy.stat().st_size == 10**9
    assert filecmp.cmp(original, copy, shallow=False)
