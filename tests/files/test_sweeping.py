"""A file stays for as long as a task has it, and no longer."""

import asyncio
import os
import random
import shutil
import time

import pytest
from filing import CONTENT, chunks_of, content_of, copier, id_of, reader
from support import Puppet, echo, eventually

import envoi
from envoi import Part, TaskState, TaskStatus
from envoi._files.blobs import Blob
from envoi._files.catalog import Catalog, Hold, Kind
from envoi.testing import TestServer


def age(folder, days):
    for path in folder.setting.rglob("hold.*"):
        moment = path.stat().st_mtime - days * 86_400
        os.utime(path, (moment, moment))


async def two_sweeps(client, folder):
    """An unused upload shows a pass, since it is gone after one."""
    for _ in range(2):
        upload = id_of(await client.upload(b"canary"))
        await folder.until(lambda: upload not in folder.ids())  # noqa: B023


@pytest.mark.measured
async def test_files_go_with_their_task_on_every_store(serve, folder, store, http):
    _, client = await serve(copier, store=store, keep_finished=0.5)
    reply = await client.send(await client.upload(b"x"))
    assert len(folder.ids()) == 2
    await folder.until(lambda: not folder.leftovers())
    with pytest.raises(envoi.TaskNotFoundError):
        await client.get_task(reply.task.id)
    assert (await http.get(reply.files[0].url)).status_code == 404
    await folder.until(lambda: not [*folder.setting.glob("*/*/*")])


async def test_an_unused_upload_is_swept_and_a_used_one_stays(serve, place, sqlite):
    _, client = await serve(reader, files=place.setting, store=sqlite, keep_uploads=1.5)
    used = await client.upload(b"used")
    await client.send(used)
    unused = await client.upload(b"unused")
    await place.until_only(used)
    await place.until(lambda: not any("/unused/" in key for key in place.listing()))
    with pytest.raises(envoi.InvalidParamsError, match=r"no longer kept\. Upload it again"):
        await client.send(unused)
    assert (await client.send(used)).text == "url:4"


@pytest.mark.measured
@pytest.mark.parametrize("way", ["sent", "output", "state", "step", "running", "inbox", "resume", "signal"])
async def test_a_file_of_two_tasks_stays_until_both_are_gone(serve, folder, http, way):
    @envoi.agent(inbox=True)
    async def agent(ctx):
        if ctx.text == "make":
            yield await ctx.save_file(b"x")
            return
        if ctx.text in ("output", "running", "state", "step"):
            taken = (await ctx.conversation())[0].artifacts[0].parts[0]
            if ctx.text == "state":
                ctx.state["url"] = taken.url
            elif ctx.text == "step":
                await ctx.step("take", lambda: taken)
            else:
                yield taken
        if ctx.text == "running":
            await asyncio.Event().wait()
        if ctx.text in ("inbox", "signal"):
            await ctx.sleep(3600)
        yield TaskStatus.input_required("Wait")

    server, client = await serve(agent, keep_finished=1, keep_uploads=0.2)
    first = await client.send("make")
    content = [way, *first.files] if way == "sent" else [way]
    second = await client.send(*content, context_id=first.task.context_id, wait=way == "resume")
    if way == "inbox":
        await client.send(first.files[0], task_id=second.task.id, wait=False)
    if way == "resume":
        await server.resume(second.task.id, first.files[0])
    if way == "signal":
        await server.signal(second.task.id, "file", first.files[0])
    await folder.until(lambda: not any(first.task.id in key for key in folder.listing()))
    assert (await http.get(first.files[0].url)).content == b"x"
    await client.cancel_task(second.task.id)
    await folder.until_only()


async def test_a_saved_file_stays_wherever_its_task_names_it(serve, folder, store):
    parts = {}

    @envoi.agent
    async def agent(ctx):
        for name in "output", "text", "state", "step", "question", "nowhere":
            parts[name] = await ctx.save_file(name.encode())
        yield parts["output"]
        yield f"See {parts['text'].url[:40]}"
        yield f"{parts['text'].url[40:]}."
        ctx.state["file"] = parts["state"].url
        await ctx.step("step", lambda: parts["step"])
        yield TaskStatus.input_required([parts["question"]])

    _, client = await serve(agent, store=store, keep_uploads=0.2)
    await client.send("go")
    await folder.until_confirmed()
    del parts["nowhere"]
    await folder.until_only(*parts.values())


async def test_the_files_of_a_running_task_are_left_alone(serve, folder):
    puppet = Puppet()
    _, client = await serve(puppet.agent, keep_uploads=0.2, keep_finished=0.2)
    await client.send("go", wait=False)
    ctx = await puppet.started.get()
    part = await ctx.save_file(b"not shown yet")
    await two_sweeps(client, folder)
    assert await content_of(ctx, part) == b"not shown yet"


async def test_a_direct_reply_keeps_its_file(serve, folder, sqlite, http):
    @envoi.agent(direct_replies=True)
    async def agent(ctx):
        return envoi.Message(parts=[await ctx.save_file(b"x")])

    _, client = await serve(agent, store=sqlite, keep_uploads=0.2)
    reply = await client.send("go")
    await two_sweeps(client, folder)
    assert (reply.task, (await http.get(reply.files[0].url)).content) == (None, b"x")


async def test_the_upload_of_a_refused_message_can_be_sent_again_and_goes_in_the_end(serve, folder):
    puppet = Puppet(when_busy="reject")
    _, client = await serve(puppet.agent, keep_uploads=2)
    running = (await client.send("go", wait=False)).task
    sent_again, given_up = await client.upload(b"x"), await client.upload(b"y")
    for part, ids in (sent_again, {"task_id": running.id}), (given_up, {"context_id": running.context_id}):
        with pytest.raises(envoi.UnsupportedOperationError):
            await client.send(part, **ids)
    await client.send(sent_again, wait=False)
    await folder.until_only(sent_again)


@pytest.mark.parametrize("ending", ["cancel", "stop"])
async def test_a_file_that_is_being_saved_when_its_turn_ends_leaves_nothing(serve, place, ending):
    halfway = asyncio.Event()

    async def chunks():
        yield CONTENT
        halfway.set()
        await asyncio.Event().wait()

    @envoi.agent
    async def agent(ctx):
        return await ctx.save_file(chunks())

    server, client = await serve(agent, files=place.setting)
    task = (await client.send("go", wait=False)).task
    await halfway.wait()
    await (client.cancel_task(task.id) if ending == "cancel" else server.stop())
    await place.until(lambda: not place.leftovers())


async def test_the_file_of_an_attempt_that_was_rolled_back_is_swept(folder):
    saved = asyncio.Event()

    @envoi.agent(retries=1)
    async def agent(ctx):
        yield await ctx.save_file(b"attempt %d" % ctx.attempt)
        if ctx.attempt == 1:
            saved.set()
            await asyncio.Event().wait()

    async with TestServer(agent, files=folder.setting, keep_uploads=0.2) as server:
        task = (await server.client.send("go", wait=False)).task
        await saved.wait()
        await server.crash()
        reply = await server.client.wait(task.id)
        assert (reply.state, len(reply.files)) == (TaskState.COMPLETED, 1)
        await folder.until_only(*reply.files)


@pytest.mark.parametrize("wrong", ["memory:", "sqlite:///{}/other.db"])
async def test_a_server_on_the_wrong_store_deletes_no_file(serve, folder, sqlite, tmp_path, wrong):
    server, client = await serve(copier, store=sqlite, keep_uploads=0.2)
    reply = await client.send(Part(raw=b"x"))
    await folder.until_confirmed()
    await server.stop()
    age(folder, 29)
    _, client = await serve(copier, store=wrong.format(tmp_path), keep_uploads=0.2)
    await two_sweeps(client, folder)
    assert folder.ids() == {id_of(reply.files[0])}


async def test_the_files_of_tasks_in_memory_go_when_those_are_dropped_or_long_lost(serve, folder):
    server, client = await serve(copier, max_tasks_in_memory=1, keep_uploads=0.2)
    await client.send(Part(raw=b"dropped"))
    reply = await client.send(Part(raw=b"lost"))
    await folder.until_only(*reply.files)
    await folder.until_confirmed()
    await server.stop()
    _, client = await serve(copier, keep_uploads=0.2)
    await two_sweeps(client, folder)
    assert len(folder.ids()) == 1
    age(folder, 31)
    await folder.until_only()


async def test_a_childs_sweep_leaves_the_files_of_its_parent_in_memory(serve, folder):
    @envoi.agent
    async def parent(ctx):
        await ctx.call(echo, "start the child's engine")
        await ctx.ask("Well?")

    _, client = await serve(parent, keep_uploads=0.5)
    await client.send(part := await client.upload(b"x"))
    await folder.until_confirmed()
    age(folder, 31)
    await two_sweeps(client, folder)
    assert folder.ids() == {id_of(part)}


async def test_files_that_come_after_the_place_was_emptied_outlast_a_restart(serve, folder, http):
    first, client = await serve(echo)
    shutil.rmtree(folder.setting)
    part = await client.upload(b"x")
    second, _ = await serve(echo)
    assert (await http.get(part.url.replace(first.url, second.url))).content == b"x"


@pytest.mark.slow
async def test_a_sweep_takes_what_a_crash_has_left_and_nothing_that_is_not_its_own(serve, folder):
    await serve(echo, keep_uploads=0.2)
    (root,) = folder.setting.iterdir()
    for path in [root / "files/notes.txt", *(root / f"files/{number:056x}/data-0" for number in range(1100))]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    await folder.until(lambda: folder.ids() == {"notes.txt"})


async def test_a_sweep_that_fails_shows_in_readiness_while_it_lasts(serve, folder, http):
    server, _ = await serve(echo, keep_uploads=0.2)
    (root,) = folder.setting.iterdir()

    async def health_is(status):
        return (await http.get(f"{server.url}/health")).status_code == status

    (root / "files").touch()
    await eventually(lambda: health_is(503))
    assert "sweeping files fails" in (await http.get(f"{server.url}/health")).text
    (root / "files").unlink()
    await eventually(lambda: health_is(200))


class InTurns:
    """Blobs in memory, whose users make one call at a time, in an order that a seed decides."""

    def __init__(self, seed):
        self.stored, self._chance = {}, random.Random(seed)

    async def _turn(self):
        for _ in range(self._chance.choice([0, 1, 2, 10])):
            await asyncio.sleep(0)

    async def write(self, key, chunks):
        self.stored[key] = b"".join([chunk async for chunk in chunks])

    async def create(self, key, content):
        await self._turn()
        return self.stored.setdefault(key, content) is content

    async def get(self, key):
        await self._turn()
        return self.stored.get(key)

    async def touch(self, key):
        await self.create(key, b"")

    async def delete(self, key):
        await self._turn()
        self.stored.pop(key, None)

    async def below(self, folder):
        await self._turn()
        yield [Blob(key, time.time()) for key in sorted(self.stored) if key.startswith(folder)]


@pytest.mark.parametrize("rival", ["the last release", "the same hold, and then the last release"])
async def test_a_new_hold_has_its_file_or_is_told_that_it_has_not(rival):
    async def race(seed):
        catalog = Catalog(InTurns(seed), "agent")
        old = Hold(catalog.signer.new_id(""), Kind.SAVED, "scope", "task")
        new = old._replace(kind=Kind.KEPT)
        info = await catalog.write(old, "a", "a/b", chunks_of(b"x"))

        async def sweep():
            if rival != "the last release":
                await catalog.put(new)
            await catalog.release(old)

        is_held, *_ = await asyncio.gather(catalog.add(new), sweep(), sweep(), sweep())
        return is_held, await catalog.info(old.file_id) == info and b"x" in catalog.blobs.stored.values()

    outcomes = set(await asyncio.gather(*map(race, range(1000))))
    if rival == "the last release":
        assert {(True, True), (False, False)} <= outcomes
        assert (True, False) not in outcomes
    else:
        assert outcomes == {(True, True)}
