"""From a task to what is shown of it, which needs no I/O."""

import pytest

from envoi import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from envoi._console.frames import Frames, prompt_of


def mine(text):
    return Message(role=Role.USER, parts=[Part(text=text)])


def theirs(text):
    return Message(role=Role.AGENT, parts=[Part(text=text)])


def output(artifact_id, *texts):
    return Artifact(artifact_id=artifact_id, parts=[Part(text=each) for each in texts])


def task(history, artifacts=(), state=TaskState.COMPLETED, message=None):
    return Task(id="t", history=history, artifacts=list(artifacts), status=TaskStatus(state=state, message=message))


def shown(task, is_envoi=False):
    return [f"{each['kind']} {each['summary']}" for each in Frames(is_envoi=is_envoi).next(task)["changes"]]


def test_another_servers_progress_notes_are_no_answers():
    history = [mine("a"), theirs("reading"), theirs("which?"), mine("b"), theirs("writing")]
    assert shown(task(history, [output("x", "out")], message=theirs("done"))) == [
        *("caller a", "note reading", "question which?", "caller b", "note writing", "artifact out", "reply done")
    ]
    assert shown(task(history, state=TaskState.WORKING, message=theirs("busy")))[-1] == "note writing"


def test_notes_are_the_answer_of_a_task_that_has_no_other():
    assert shown(task([mine("a"), theirs("one "), theirs("two")])) == ["caller a", "reply one two"]


@pytest.mark.parametrize("is_in_history", [False, True])
def test_a_question_is_shown_once_after_the_output_of_its_turn(is_in_history):
    history = [mine("a"), *[theirs("which?")] * is_in_history]
    asking = task(history, [output("x", "out")], TaskState.INPUT_REQUIRED, theirs("which?"))
    assert shown(asking) == shown(asking, is_envoi=True) == ["caller a", "artifact out", "question which?"]


def test_output_with_an_id_of_its_own_stays_before_the_output_that_followed_it():
    artifacts = [output("own", "x"), output("text-1", "y"), output("late", "z")]
    assert shown(task([mine("a"), theirs("which?"), mine("b")], artifacts), is_envoi=True) == [
        *("caller a", "artifact x", "artifact y", "question which?", "caller b", "artifact z")
    ]


def test_a_turn_that_has_ended_without_a_question_keeps_its_output():
    artifacts = [output("text-1", "x"), output("text-2", "y")]
    assert shown(task([mine("a"), mine("b")], artifacts)) == ["caller a", "artifact x", "caller b", "artifact y"]


def test_a_question_that_was_never_answered_stays_after_the_output():
    canceled = task([mine("a"), theirs("which?")], [output("own", "x")], TaskState.CANCELED)
    assert shown(canceled, is_envoi=True) == ["caller a", "artifact x", "question which?"]


@pytest.mark.parametrize(
    ("artifact", "blocks"),
    [
        (output("x", "Hello", "World"), 2),
        (output("artifact-1-1", "Hello ", "World"), 2),
        (output("x", "Hel", "lo", " World"), 1),
        (output("x", "Paris", "."), 1),
        (output("x", *"这是一个很长的回答啊"), 1),
    ],
)
def test_text_parts_are_lines_of_their_own_unless_they_are_chunks(artifact, blocks):
    changes = Frames(is_envoi=False).next(task([], [artifact]))["changes"]
    assert sum(len(each["blocks"]) for each in changes) == blocks


def test_a_frame_has_only_what_has_changed():
    frames, long = Frames(is_envoi=True), "word " * 5000
    frames.next(task([mine("a")], [output("text-1", long), output("artifact-1-1", "extra")]))
    frame = frames.next(task([mine("a")], [output("text-1", long + "more")]))
    ((at, keep, blocks),) = [(each["at"], each["keep"], len(each["blocks"])) for each in frame["changes"]]
    assert (frame["count"], at, keep, blocks) == (2, 1, 3, 1)


def test_the_same_question_asked_again_is_another_prompt():
    first = task([mine("a"), theirs("more?")], state=TaskState.INPUT_REQUIRED, message=theirs("more?"))
    again = task([*first.history, mine("yes"), theirs("more?")], state=first.status.state, message=theirs("more?"))
    assert prompt_of(first) != prompt_of(again)


def test_output_that_was_taken_back_leaves_no_bubble():
    assert shown(task([mine("a")], [output("artifact-1-1", "")], TaskState.WORKING)) == ["caller a"]
