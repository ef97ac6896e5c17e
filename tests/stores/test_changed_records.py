"""Records that somebody else has changed, added or taken away, in a folder or in a user's store."""

import json
import shutil

import pytest
from support import DictStore, Puppet, asker, collect

import envoi


@pytest.fixture
async def file(start, connect, tmp_path):
    """The file of a waiting task, whose server has stopped."""
    server = await start(asker, store=envoi.FileStore(tmp_path))
    task_id = (await connect(server.url).send("Tea")).task.id
    await server.stop()
    return tmp_path / f"{task_id}.json"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda record: record["task"]["status"].pop("timestamp"), "the time of its status is missing"),
        (lambda record: record["engine"]["work"].update(message=9), "engine.work does not fit the task"),
        (lambda record: record["engine"].update(log=[{"seq": 1, "events": []}]), "engine.log does not reach"),
    ],
)
async def test_a_record_whose_parts_do_not_fit_says_which(file, spoil, complaint):
    record = json.loads(file.read_text())
    spoil(record)
    with pytest.raises(envoi.StoreError, match=complaint):
        envoi.TaskRecord.from_bytes(json.dumps(record).encode())


async def test_a_copy_a_broken_link_and_a_half_written_file_are_no_tasks(start, connect, file, caplog):
    copy, half_written = file.with_name("backup.json"), file.with_name("left.envoi-tmp")
    shutil.copy(file, copy)
    half_written.write_text("{")
    file.with_name("link.json").symlink_to("nowhere")
    client = connect((await start(asker, store=envoi.FileStore(file.parent))).url)
    assert [task.id async for task in client.list_tasks()] == [file.stem]
    assert (f"belongs in {file.name}" in caplog.text, copy.exists(), half_written.exists()) == (True, True, False)


async def test_a_task_whose_file_is_taken_away_is_gone_until_it_is_put_back(start, connect, file):
    client = connect((await start(asker, store=envoi.FileStore(file.parent))).url)
    aside = file.rename(file.with_suffix(".aside"))
    with pytest.raises(envoi.TaskNotFoundError):
        await client.get_task(file.stem)
    assert await collect(client.list_tasks()) == []
    aside.rename(file)
    assert (await client.send("green", task_id=file.stem)).text == "Tea: green"


async def test_a_cancel_is_refused_for_now_by_a_store_that_has_lost_the_task_and_saves_nothing(start, connect):
    class Wiped(DictStore):
        is_read_only = False

        async def save(self, record):
            if self.is_read_only:
                raise OSError("read-only")
            await super().save(record)

    store = Wiped()
    client = connect((await start(Puppet().agent, store=store)).url, retries=0)
    task_id = (await client.send("go", wait=False)).task.id
    store.saved, store.is_read_only = {}, True
    with pytest.raises(envoi.HTTPError) as raised:
        await client.cancel_task(task_id)
    store.is_read_only = False
    assert (raised.value.status_code, (await client.cancel_task(task_id)).id) == (503, task_id)
    assert list(store.saved) == [task_id]
