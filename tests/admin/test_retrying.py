"""`retry` and `retry_webhooks`."""

import asyncio
import contextlib
import uuid

import apsw
import pytest
from bank import ids, story_when, until_paused, waiting_for
from support import asker, eventually

import envoi
from envoi import TaskState, TaskStatus


@pytest.fixture
def retried(serve, bank):
    """Lets a handler fail while some steps are down, and returns the reply to its retry once they are up again."""

    async def retried(handler, *down, **options):
        server, client = await serve(agent=envoi.agent(handler))
        bank.down.update(down)
        with contextlib.suppress(envoi.A2AError):
            await client.send("go")
        (failed,) = await ids(server.admin.list_tasks(state="failed"))
        bank.down.clear()
        return await client.wait(await server.admin.retry(failed, **options))

    return retried


async def test_a_retry_goes_on_from_the_recorded_steps_and_answers(serve, connect, bank, store, receiver):
    server, client = await serve(store)
    bank.down.add("pay")
    old = (await client.send("refund A-17")).task
    hooks = [await client.create_webhook(old.id, f"{receiver.url}/{number}") for number in range(3)]
    old = (await client.send("12", task_id=old.id)).task
    bank.down.clear()
    new = await server.admin.retry(old.id)
    reply = await client.wait(new)
    assert (reply.state, reply.text) == (TaskState.COMPLETED, "Checked. Refunded 12 to ada ['refunds'].")
    assert bank.calls == {"load": 1, "pay": 2}
    assert (new.context_id, new.history[0].reference_task_ids) == (old.context_id, [old.id])
    assert [each.text for each in reply.task.history] == ["refund A-17", "How much?", "12"]
    assert await client.get_task(old.id) == old
    with pytest.raises(envoi.TaskNotFoundError):
        await connect(server.url, token="token-of-bob").get_task(new.id)
    stories = [await server.admin.inspect(task.id) for task in (old, new)]
    assert [(each.retry_of, each.retried_as) for each in stories] == [(None, new.id), (old.id, None)]
    kinds = [each.kind for each in stories[1].timeline]
    assert kinds == ["message", "step", "ask", "message", "message", "turn", "step", "status"]
    posts = [(await receiver.accepted_until(TaskState.COMPLETED))[-1] for _ in hooks]
    assert {(post.target[-1], post.event.task_id) for post in posts} == {(digit, new.id) for digit in "012"}
    assert (await client.get_webhook(new.id, hooks[0].id)).task_id == new.id


async def test_a_task_is_retried_once_however_many_ask(serve, visit, bank, shared):
    server, client = await serve(shared)
    bank.down.add("pay")
    old = (await client.send("pay 1")).task
    bank.down.clear()
    admins = [server.admin, await visit(shared), await visit(shared)]
    (new_id,) = {task.id for task in await asyncio.gather(*(admin.retry(old.id) for admin in admins))}
    await client.wait(new_id)
    assert (await server.admin.retry(old.id)).id == new_id
    assert bank.calls["pay"] == 2


async def test_a_retry_that_has_failed_is_retried_in_turn(serve, bank):
    server, client = await serve()
    bank.down.update(["load", "pay"])
    first = (await client.send("refund")).task
    bank.down.remove("load")
    second = (await client.wait(await server.admin.retry(first.id))).task
    assert (await client.send("3", task_id=second.id)).state is TaskState.FAILED
    bank.down.clear()
    third = await server.admin.retry(first.id)
    assert third.metadata == {"retryOf": second.id}
    assert (await client.wait(third)).text.startswith("Checked. Refunded 3")
    assert bank.calls == {"load": 2, "pay": 2}


async def test_a_filter_retries_each_failed_task_once_and_the_oldest_first(serve, connect, bank, store):
    server, client = await serve(store)
    bank.down.update(["pay", "audit"])
    await client.send("pay too early")
    await client.send("hello")
    failed = [(await client.send(f"pay {number}")).task for number in range(3)]
    failed.append((await client.send({"year": 7}, skill="audit")).task)
    bank.down.clear()
    since = failed[0].status.timestamp
    retries = await server.admin.retry(since=since)
    assert [task.metadata["retryOf"] for task in retries] == [task.id for task in failed]
    assert [(await client.wait(task)).text for task in retries] == ["pay 0", "pay 1", "pay 2", "audit 7"]
    assert await server.admin.retry(since=since) == []
    assert len(await ids(server.admin.list_tasks(skill="audit"))) == 2
    with pytest.raises(TypeError, match="needs a task_id or a filter"):
        await server.admin.retry()
    with pytest.raises(TypeError, match="not both"):
        await server.admin.retry(failed[0].id, caller="ada")
    with pytest.raises(ValueError, match="failed or were canceled"):
        await server.admin.retry(state="completed")


async def test_only_a_task_with_a_turn_to_run_again_is_retried(serve, caplog):
    server, client = await serve()
    completed, asking = [(await client.send(text)).task for text in ("hello", "ask")]
    for task, state in (completed, "completed"), (asking, "input-required"):
        with pytest.raises(envoi.UnsupportedOperationError, match=f"is {state}. Only one that has failed"):
            await server.admin.retry(task.id)
    await client.cancel_task(asking.id)
    with pytest.raises(envoi.UnsupportedOperationError, match="canceled while it waited for its caller"):
        await server.admin.retry(asking.id)
    assert await server.admin.retry(state="canceled") == []
    assert f"Task {asking.id} was not retried" in caplog.text


@pytest.mark.parametrize("is_served", [True, False])
async def test_a_canceled_task_asks_its_open_question_again(serve, connect, bank, sqlite, is_served):
    server, client = await serve(sqlite)
    old = (await client.send("refund")).task
    if is_served:
        await client.cancel_task(old.id)
        await bank.hooked.get()
    else:
        await server.stop()
        await server.admin.cancel(old.id)
    new = await server.admin.retry(old.id)
    _, client = await serve(sqlite)
    assert [each.text for each in (await client.wait(new)).task.history] == ["refund", "How much?"]
    assert (await client.send("5", task_id=new.id)).state is TaskState.COMPLETED
    assert bank.calls == {"load": 1, "pay": 1}


@pytest.mark.parametrize("ending", ["step", "bug", "status"])
async def test_a_failure_that_the_handler_has_gone_on_from_is_kept(retried, bank, ending):
    async def handler(ctx):
        try:
            return await bank.step(ctx, "first bank")
        except envoi.StepError:
            paid = await bank.step(ctx, "second bank")
            if ending == "step":
                await bank.step(ctx, "receipt")
            elif ending == "bug":
                await bank.work("receipt", "")
        return TaskStatus.failed("No receipt") if bank.down else paid

    assert (await retried(handler, "first bank", "receipt")).text == "second bank"
    assert (bank.calls["first bank"], bank.calls["second bank"]) == (1, 1)


async def test_an_operator_is_told_of_a_failure_that_is_kept_and_can_have_it_repeated(serve, bank, caplog):
    @envoi.agent
    async def agent(ctx):
        try:
            return await bank.step(ctx, "pay")
        except envoi.StepError:
            await bank.step(ctx, "apologise")
        return TaskStatus.failed("No luck")

    server, client = await serve(agent=agent)
    bank.down.add("pay")
    old = (await client.send("go")).task
    bank.down.clear()
    assert (await client.wait(await server.admin.retry(old.id))).state is TaskState.FAILED
    assert "gets the failure of ctx.step('pay') again" in caplog.text
    assert (await client.wait(await server.admin.retry(old.id, repeat=["pay"]))).text == "pay"
    assert bank.calls == {"pay": 2, "apologise": 1}


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_task_that_may_have_undone_its_work_is_retried_only_when_named(serve, bank, caplog, is_wrapped):
    @envoi.agent
    async def agent(ctx):
        try:
            return await bank.step(ctx, "ship")
        except envoi.StepError as error:
            await bank.step(ctx, "refund")
            if is_wrapped:
                raise RuntimeError("No luck") from ExceptionGroup("Why", [error])
            raise

    server, client = await serve(agent=agent)
    bank.down.add("ship")
    first, _ = [(await client.send("go")).task for _ in range(2)]
    bank.down.clear()
    assert await server.admin.retry(state="failed") == []
    assert "went on after ctx.step('ship') had failed, and may have undone earlier steps" in caplog.text
    retries = [await server.admin.retry(first.id), *await server.admin.retry(state="failed", repeat=["ship"])]
    assert [(await client.wait(task)).text for task in retries] == ["ship", "ship"]


async def test_a_loop_that_gave_up_after_its_tries_gets_them_again(retried, bank):
    async def handler(ctx):
        for _ in range(3):
            with contextlib.suppress(envoi.StepError):
                return await bank.step(ctx, "pay")
            await ctx.sleep(0.001)
        raise RuntimeError("Gave up")

    assert ((await retried(handler, "pay")).text, bank.calls) == ("pay", {"pay": 4})


async def test_a_signal_that_did_not_fit_can_be_corrected(serve):
    @envoi.agent
    async def agent(ctx):
        return str(await ctx.wait_for("count", int))

    server, client = await serve(agent=agent)
    old = (await client.send("go", wait=False)).task
    await server.admin.signal(old.id, "count", "many")
    assert (await client.wait(old)).state is TaskState.FAILED
    new = await server.admin.retry(old.id)
    await server.admin.signal(new.id, "count", 3)
    assert (await client.wait(new)).text == "3"


@pytest.mark.parametrize("sender", ["server", "admin"])
async def test_a_callback_with_the_first_tasks_id_reaches_its_latest_retry(serve, store, sender):
    given_out, timeouts = [], [0.01]

    @envoi.agent
    async def agent(ctx):
        await ctx.step("order", given_out.append, ctx.task_id)
        return await ctx.wait_for("settled", str, timeout=timeouts[-1])

    server, client = await serve(store, agent)
    signal = server.signal if sender == "server" else server.admin.signal
    first = (await client.send("go")).task
    with pytest.raises(envoi.UnsupportedOperationError, match="already failed"):
        await signal(first.id, "settled", "too late")
    assert (await client.wait(await server.admin.retry(first.id))).state is TaskState.FAILED
    timeouts.append(3600)
    latest = await server.admin.retry(first.id)
    await signal(first.id, "settled", "paid")
    assert ((await client.wait(latest)).text, given_out) == ("paid", [first.id])
    with pytest.raises(envoi.UnsupportedOperationError, match="already completed"):
        await signal(first.id, "settled", "again")


async def test_a_key_that_a_step_has_made_is_the_same_in_a_retry(retried, bank):
    keys = []

    async def pay(key):
        keys.append(key)
        return await bank.work("pay", key)

    async def handler(ctx):
        await ctx.step("pay", pay, await ctx.step("key", lambda: str(uuid.uuid4())))

    assert (await retried(handler, "pay")).state is TaskState.COMPLETED
    assert keys == [keys[0]] * 2


async def test_the_records_of_an_earlier_run_are_not_taken_for_those_of_the_last_or_the_next(serve, bank):
    @envoi.agent
    async def agent(ctx):
        yield await bank.step(ctx, ctx.text)
        yield await ctx.step("echo", str, f" {ctx.text}")
        yield TaskStatus.input_required("And?")

    server, client = await serve(agent=agent)
    bank.down.add("two")
    old = (await client.send("one")).task
    await client.send("two", task_id=old.id)
    bank.down.clear()
    new = (await client.wait(await server.admin.retry(old.id))).task
    task = (await client.send("three", task_id=new.id)).task
    assert [each.text for each in task.artifacts] == ["one one", "two two", "three three"]


async def test_a_retry_that_the_store_refuses_is_not_made(serve, bank, own):
    server, client = await serve(own)
    old = (await client.send("raise it")).task
    save, own.save = own.save, None
    with pytest.raises(envoi.StoreError):
        await server.admin.retry(old.id)
    own.save = save
    assert await ids(server.admin.list_tasks()) == [old.id]


async def test_of_steps_side_by_side_only_those_that_failed_are_repeated(retried, bank):
    async def branch(ctx, name):
        return [await ctx.step("work", bank.work, name, number) for number in range(3)]

    async def handler(ctx):
        results = await asyncio.gather(*(branch(ctx, name) for name in "abc"), return_exceptions=True)
        return ", ".join(result[-1] for result in results)

    assert (await retried(handler, "b")).text == "a 2, b 2, c 2"
    assert bank.calls == {"a": 3, "b": 4, "c": 3}


async def test_a_stream_that_broke_or_was_left_is_read_again_and_a_finished_one_is_not(retried, bank):
    async def words(name):
        yield f"{name} "
        yield await bank.work(name, "")
        yield ". "

    async def handler(ctx):
        async for word in ctx.stream("one", words, "one"):
            yield word
        async with contextlib.aclosing(ctx.stream("two", words, "two")) as stream:
            async for word in stream:
                await bank.step(ctx, "check")
                yield word

    assert (await retried(handler, "check")).text == "one one. two two. "
    assert bank.calls["one"] == 1


async def test_a_wait_that_timed_out_gets_its_time_again_and_unread_signals_come_along(serve, bank, store):
    @envoi.agent
    async def agent(ctx):
        first = await ctx.wait_for("n")
        await ctx.wait_for("late", timeout=3600 if ctx.task.metadata else 0.01)
        return f"{first} {await ctx.wait_for('n')} {await ctx.wait_for('other')}"

    server, client = await serve(store, agent)
    old = (await client.send("go", wait=False)).task
    await server.admin.signal(old.id, "other", "x")
    await server.admin.signal(old.id, "n", 1)
    assert (await client.wait(old)).state is TaskState.FAILED
    new = await server.admin.retry(old.id)
    await until_paused(server.admin, 1)
    await server.admin.signal(new.id, "n", 2)
    await server.admin.signal(new.id, "late")
    assert (await client.wait(new)).text == "1 2 x"


async def test_a_handler_without_durable_calls_runs_its_last_turn_again_as_that_began(serve, bank):
    @envoi.agent
    async def agent(ctx):
        ctx.state["seen"] = [*ctx.state.get("seen", []), ctx.text]
        yield f"{ctx.state['seen']} "
        if ctx.text == "first":
            yield TaskStatus.input_required("And?")
        await ctx.checkpoint()
        yield await bank.work("pay", ctx.metadata["note"])

    server, client = await serve(agent=agent)
    bank.down.add("pay")
    old = (await client.send("first")).task
    await client.send("second", task_id=old.id, metadata={"note": "now"})
    bank.down.clear()
    task = (await client.wait(await server.admin.retry(old.id))).task
    assert [each.text for each in task.artifacts] == ["['first'] ", "['first', 'second'] pay now"]


async def test_a_retry_stands_in_for_its_task_in_the_chat_and_has_no_token(serve, bank):
    @envoi.agent
    async def agent(ctx):
        await bank.step(ctx, "model")
        return f"{[each.text for each in await ctx.messages()][::2]} {ctx.caller.token!r}"

    server, client = await serve(agent=agent, pass_token=True, encryption_key="k" * 32)
    bank.down.add("model")
    old = (await client.send("one")).task
    bank.down.clear()
    assert (await client.wait(await server.admin.retry(old.id))).text == "['one'] ''"
    assert (await client.send("two", context_id=old.context_id)).text == "['one', 'two'] 'token-of-ada'"


async def test_a_child_in_the_same_store_goes_on_from_its_own_steps(serve, bank, store):
    server, client = await serve(store)
    bank.down.add("stamp")
    old = (await client.send("call it")).task
    bank.down.clear()
    assert (await client.wait(await server.admin.retry(old.id))).text == "stamped it"
    assert bank.calls == {"file": 1, "stamp": 2}


async def test_a_child_that_was_canceled_with_its_parent_is_retried_with_it(serve, bank, sqlite):
    server, client = await serve(sqlite)
    old = (await client.send("call wait", wait=False)).task
    await until_paused(server.admin, 1)
    await server.stop()
    await server.admin.cancel(old.id)
    new = await server.admin.retry(old.id)
    server, client = await serve(sqlite)
    (wait,) = (await waiting_for(server.admin, new.id, "child")).waits[:1]
    await server.admin.signal(wait.name, "stamp")
    assert (await client.wait(new)).text == "stamped wait"
    assert bank.calls == {"file": 1, "stamp": 1}


@pytest.mark.parametrize("is_remote", [True, False])
async def test_a_child_that_was_waiting_for_an_answer_is_called_anew(retried, start, bank, is_remote):
    child = envoi.RemoteAgent((await start(asker)).url) if is_remote else asker

    async def handler(ctx):
        question = await ctx.call(child, "tea")
        answer = await bank.step(ctx, "choose")
        return (await ctx.call(child, answer, task_id=question.task.id)).text

    assert (await retried(handler, "choose")).text == "tea: choose"


async def test_a_retry_keeps_the_files_of_a_task_that_then_expires(serve, bank, tmp_path):
    @envoi.agent
    async def agent(ctx):
        await ctx.wait_for("go")
        await bank.step(ctx, "scan")
        return b"".join([chunk async for chunk in ctx.read_file(ctx.files[0])]).decode()

    server, client = await serve(agent=agent, files=tmp_path / "files", keep_finished=0.5)
    (tmp_path / "a.txt").write_text("content")
    old = (await client.send(await client.upload(tmp_path / "a.txt"), wait=False)).task
    await client.cancel_task(old.id)
    new = await server.admin.retry(old.id)
    await eventually(lambda: asyncio.to_thread(lambda: not any(tmp_path.rglob(f"hold.*.{old.id}"))))
    await server.admin.signal(new.id, "go")
    assert (await client.wait(new)).text == "content"


async def test_a_retry_outlasts_a_stop_like_any_task(serve, bank, durable):
    server, client = await serve(durable)
    old = (await client.send("sleep 0.5", wait=False)).task
    await waiting_for(server.admin, old.id, "sleep")
    await client.cancel_task(old.id)
    await server.stop()
    new = await server.admin.retry(old.id)
    _, client = await serve(durable)
    assert ((await client.wait(new)).text, bank.calls) == ("slept", {"load": 1})


@pytest.mark.slow
@pytest.mark.needs_history
async def test_a_task_that_failed_under_format_1_starts_from_its_first_message(
    serve, launch, connect, released, sqlite
):
    process = await launch(sqlite, source=released, namespace="bank")
    old = (await connect(process.url).send("block never")).task
    assert old.status.state is TaskState.FAILED
    process.kill()
    server, _ = await serve(sqlite)
    new = await server.admin.retry(old.id)
    story = await story_when(server.admin, new.id, lambda story: story.state.is_terminal)
    assert story.task.artifacts[0].text == "block never"


@pytest.mark.parametrize("status", [503, 400])
async def test_what_a_webhook_has_lost_is_sent_again_even_after_a_restart(serve, store, receiver, status):
    server, client = await serve(store, webhook_retry_period=0.01, keep_finished=3600, keep_waiting=0.1)
    receiver.status = status
    task = (await client.send("hello", webhook=receiver.url)).task
    story = await story_when(
        server.admin, task.id, lambda story: story.webhooks[0].state == "given_up" and not story.webhooks[0].next_try
    )
    assert f"HTTP {status}" in story.webhooks[0].last_error
    assert await ids(server.admin.list_tasks(failed_webhook=True)) == [task.id]
    await server.stop()
    await server.start(port=0)
    receiver.status = 200
    assert await server.admin.retry_webhooks(caller="bob") == 0
    assert await server.admin.retry_webhooks() == 1
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert [post.event.artifact.text for post in posts if hasattr(post.event, "artifact")] == ["hello"]
    await story_when(server.admin, task.id, lambda story: story.webhooks[0].state == "delivered")
    assert await server.admin.retry_webhooks(task.id) == 0


async def test_a_child_that_had_completed_unseen_is_not_run_again(serve, bank):
    @envoi.agent
    async def agent(ctx):
        reply, _ = await asyncio.gather(ctx.call(bank.clerk, "wait"), ctx.ask("And?"))
        return reply.text

    server, client = await serve(agent=agent)
    old = (await client.send("go")).task
    (child,) = (await server.admin.inspect(old.id)).children
    await server.admin.signal(child.task_id, "stamp")
    await story_when(server.admin, child.task_id, lambda story: story.state is TaskState.COMPLETED)
    await client.cancel_task(old.id)
    new = (await client.wait(await server.admin.retry(old.id))).task
    assert ((await client.send("on", task_id=new.id)).text, bank.calls) == ("stamped wait", {"file": 1, "stamp": 1})


async def test_a_stream_that_broke_beside_other_calls_is_read_again(retried, bank):
    async def words():
        yield "one "
        yield await bank.work("model", "")

    async def read(ctx):
        return "".join([word async for word in ctx.stream("words", words)])

    async def handler(ctx):
        text, _ = await asyncio.gather(read(ctx), ctx.sleep(0.05), return_exceptions=True)
        return text.upper()

    assert (await retried(handler, "model")).text == "ONE MODEL"


async def test_without_its_place_a_task_starts_afresh_only_if_it_has_no_steps(serve, bank, sqlite):
    server, client = await serve(sqlite)
    bank.down.add("pay")
    plain, with_steps = [(await client.send(text)).task for text in ("raise it", "pay 1")]
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as database:
        database.execute("DELETE FROM entries WHERE kind = 'restart'")  # As when an older replica has let it go.
    assert (await server.admin.retry(plain.id)).history[0].text == "raise it"
    with pytest.raises(envoi.UnsupportedOperationError, match="has not kept where to go on"):
        await server.admin.retry(with_steps.id)
