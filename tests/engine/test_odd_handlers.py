"""What a handler does after its turn is over, and the odd things that it may hand in before."""

import asyncio
import contextlib

import pytest
from support import Puppet, executor

import envoi
from envoi import Role, TaskState, TaskStatus

AFTER_A_CANCEL = {
    "artifact": lambda ctx, updater: updater.add_artifact("late", name="Report"),
    "reply": lambda ctx, updater: updater.reply("late"),
    "checkpoint": lambda ctx, updater: ctx.checkpoint(),
}


@pytest.mark.parametrize("act", AFTER_A_CANCEL)
async def test_a_handler_that_goes_on_after_a_cancel_changes_nothing(connect, act):
    outcomes = asyncio.Queue()

    async def stubborn(ctx, updater):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        try:
            await AFTER_A_CANCEL[act](ctx, updater)
            outcomes.put_nowait("dropped")
        except asyncio.CancelledError:
            outcomes.put_nowait("cancelled")

    client = connect(executor(stubborn))
    canceled = await client.cancel_task((await client.send("go", wait=False)).task.id)
    assert await outcomes.get() == ("cancelled" if act == "checkpoint" else "dropped")
    assert await client.get_task(canceled.id) == canceled


async def test_an_error_after_the_turns_end_is_logged_and_changes_nothing(connect, caplog):
    async def clumsy(ctx, updater):
        await updater.complete("Done")
        raise KeyError("afterwards")

    reply = await connect(executor(clumsy)).send("go")
    assert (reply.state, reply.text) == (TaskState.COMPLETED, "Done")
    assert ("raised after its turn had ended" in caplog.text, "afterwards" in caplog.text) == (True, True)


async def test_a_handler_that_outlasts_its_turn_is_cancelled_by_a_stop(start, connect):
    cancelled = asyncio.Event()

    async def lingering(ctx, updater):
        await updater.complete("Done")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    server = await start(executor(lingering), cleanup_timeout=1000)
    assert ((await connect(server.url).send("go")).text, cancelled.is_set()) == ("Done", False)
    await server.stop()
    assert cancelled.is_set()


async def test_a_state_may_be_given_as_its_name_and_a_failure_needs_no_message(connect):
    async def terse(ctx, updater):
        await updater.update_status("TASK_STATE_FAILED")

    status = (await connect(executor(terse)).send("go")).task.status
    assert (status.state, status.message) == (TaskState.FAILED, None)


async def test_the_callers_own_message_is_sent_back_under_a_new_id(connect):
    agent = envoi.agent(lambda ctx: TaskStatus(state=TaskState.INPUT_REQUIRED, message=ctx.message))
    sent, returned = (await connect(agent).send("Tea?")).task.history
    assert (returned.text, returned.role, returned.message_id != sent.message_id) == ("Tea?", Role.AGENT, True)


def with_a_list_as_state(ctx):
    ctx.state = ["not", "a", "dict"]
    return TaskStatus.input_required("Which?")


def with_text_as_message(ctx):
    return TaskStatus(state=TaskState.WORKING, message="plain text")


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (with_a_list_as_state, "ctx.state must be a dict, not list"),
        (with_text_as_message, "must be a Message, not str"),
    ],
)
async def test_a_value_of_the_wrong_type_fails_the_task_and_is_named_in_the_log(connect, caplog, handler, cause):
    assert (await connect(envoi.agent(handler)).send("go")).state is TaskState.FAILED
    assert cause in caplog.text


async def test_a_version_error_from_a_handler_names_its_task_so_that_no_client_sends_again(connect):
    puppet = Puppet()
    puppet.play(envoi.VersionNotSupportedError("Not from here"))
    with pytest.raises(envoi.VersionNotSupportedError) as raised:
        await connect(puppet.agent).send("go")
    assert raised.value.details["taskId"] == (await puppet.started.get()).task_id
    assert puppet.started.empty()
