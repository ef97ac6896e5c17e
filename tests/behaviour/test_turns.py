import asyncio

import pytest
from support import Puppet, asker, collect, executor, until

import envoi
from envoi import Part, TaskState, TaskStatus


async def test_a_conversation_answers_questions_then_starts_new_tasks(serve):
    chat = (await serve(asker)).conversation()
    question = await chat.send("Tea")
    assert (question.state, question.text, chat.task_id) == (TaskState.INPUT_REQUIRED, "Which one?", question.task.id)
    answer = await chat.send("green")
    assert (answer.text, answer.task.id, chat.task_id) == ("Tea: green", question.task.id, "")
    following = await chat.send("Coffee")
    assert following.task.id != question.task.id
    assert following.task.context_id == question.task.context_id == chat.context_id


async def test_a_reply_holds_only_its_own_turn(serve):
    @envoi.agent
    async def stepwise(ctx):
        if ctx.text != "nothing":
            yield "same words"
            yield {"step": ctx.text}
        yield TaskStatus.input_required("Next?")

    client = await serve(stepwise)
    task_id = (await client.send("one")).task.id
    second = await client.send("two", task_id=task_id)
    assert (second.text, second.data, second.message.text) == ("same words", {"step": "two"}, "Next?")
    third = await collect(client.stream("three", task_id=task_id))
    assert "".join(update.text for update in third) == third[-1].reply.text == "same words"
    fourth = await client.wait(await client.send("nothing", task_id=task_id, wait=False))
    assert (fourth.text, fourth.data, len(fourth.task.artifacts)) == ("Next?", None, 6)


async def test_a_running_task_refuses_a_message(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    started = await client.send("go", wait=False)
    with pytest.raises(envoi.UnsupportedOperationError, match="still running"):
        await client.send("and this", task_id=started.task.id)
    puppet.finish("done")
    assert [each.text for each in (await client.wait(started)).task.history] == ["go"]


@pytest.mark.needs("ids of the server's")
async def test_a_follow_up_needs_the_right_ids(serve):
    client = await serve(asker)
    task = (await client.send("Tea")).task
    with pytest.raises(envoi.InvalidParamsError, match=r"message\.contextId"):
        await client.send("green", task_id=task.id, context_id="another")
    with pytest.raises(envoi.TaskNotFoundError, match="no/such"):
        await client.send("green", task_id="no/such")
    assert await client.get_task(task.id) == task


async def test_of_racing_follow_ups_exactly_one_runs(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    puppet.play(TaskStatus.input_required("Which?"))
    task_id = (await client.send("go")).task.id
    await puppet.started.get()

    sends = [client.send(str(number), task_id=task_id, wait=False) for number in range(12)]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    (winner,) = (number for number, each in enumerate(outcomes) if isinstance(each, envoi.Reply))
    assert sum(isinstance(each, envoi.UnsupportedOperationError) for each in outcomes) == 11
    puppet.finish()
    assert [each.text for each in (await client.wait(task_id)).task.history] == ["go", "Which?", str(winner)]
    assert (await puppet.started.get()).text == str(winner)
    assert puppet.started.empty()


async def test_an_instant_answer_is_never_refused_and_turns_never_overlap(serve):
    running, overlaps = [], []

    async def slow_to_leave(ctx, updater):
        overlaps.extend(running)
        running.append(ctx.text)
        try:
            await updater.requires_input("More?")
            await asyncio.sleep(0.01)  # the behaviour under test: work that goes on after the question
        finally:
            running.pop()

    client = await serve(executor(slow_to_leave))
    task_id = (await client.send("0")).task.id
    updates = client.subscribe(task_id)
    await anext(updates)
    for number in range(1, 20):
        await client.send(str(number), task_id=task_id, wait=False)
        await until(updates, lambda update: update.reply.state.is_interrupted)
    await updates.aclose()
    assert overlaps == []
    assert len((await client.get_task(task_id)).history) == 40


async def test_a_handler_that_hangs_after_its_question_does_not_block_the_answer(serve):
    stopped = asyncio.Event()

    async def hanging(ctx, updater):
        if ctx.text == "answer":
            await updater.reply(f"the first one has stopped: {stopped.is_set()}")
            return
        await updater.requires_input("Which?")
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    chat = (await serve(executor(hanging))).conversation()
    await chat.send("go")
    assert (await chat.send("answer")).text == "the first one has stopped: True"


async def test_the_server_resumes_a_task(serve, dialect):
    @envoi.agent
    async def guarded(ctx):
        if not ctx.state:
            ctx.state["asked"] = True
            return TaskStatus.auth_required("Sign in")
        return f"resumed with {ctx.text!r} for {ctx.headers['x-user']}"

    client = await serve(guarded)
    for given, expected in (None, "resumed with '' for ada"), ("code 7", "resumed with 'code 7' for ada"):
        task = (await client.send("go", headers={"X-User": "ada"})).task
        assert task.status.state is dialect.shows(TaskState.AUTH_REQUIRED)
        real_id = await client.real_id(task.id)
        assert (await client.server.resume(real_id, given)).status.state is TaskState.WORKING
        assert (await client.wait(task.id)).text == expected
    with pytest.raises(envoi.UnsupportedOperationError, match="is completed"):
        await client.server.resume(real_id)
    with pytest.raises(envoi.TaskNotFoundError):
        await client.server.resume("missing")


async def test_state_that_is_not_json_fails_the_task(serve, caplog):
    values = {"set": {1}, "bytes": b"x", "keys": {1: 2}, "nan": [float("nan")]}

    @envoi.agent
    async def careless(ctx):
        ctx.state["kept"] = values[ctx.text]
        return TaskStatus.input_required("And?")

    client = await serve(careless)
    for kind in values:
        caplog.clear()
        assert (await client.send(kind)).state is TaskState.FAILED
        assert "ctx.state['kept']" in caplog.text


async def test_state_is_saved_with_the_status_and_not_after_it(serve):
    async def late(ctx, updater):
        if ctx.state:
            await updater.reply(Part(data=ctx.state))
            return
        ctx.state["early"] = [1]
        await updater.requires_input("And?")
        ctx.state["early"].append(2)
        ctx.state["late"] = True

    chat = (await serve(executor(late))).conversation()
    await chat.send("go")
    assert (await chat.send("on")).data == {"early": [1]}


async def test_turns_queue_up_to_a_limit(serve):
    puppet = Puppet()
    client = await serve(puppet.agent, max_running_turns=1, max_waiting_turns=2)
    first, second, third = [(await client.send(text, wait=False)).task.id for text in "abc"]
    with pytest.raises(envoi.HTTPError, match="max_waiting_turns") as refused:
        await client.send("d")
    assert refused.value.status_code == 503
    assert (await client.get_task(third)).status.state is TaskState.SUBMITTED

    await client.cancel_task(second)
    puppet.finish("one")
    puppet.finish("three")
    assert [(await client.wait(each)).text for each in (first, third)] == ["one", "three"]
    assert [puppet.started.get_nowait().text for _ in range(puppet.started.qsize())] == ["a", "c"]


async def test_a_turn_has_a_time_limit_if_one_is_set(serve):
    puppet = Puppet()
    reply = await (await serve(puppet.agent, turn_timeout=0.05)).send("go")
    assert reply.state is TaskState.FAILED
    assert "turn_timeout" in reply.text
    assert await puppet.interrupted.get() is False
