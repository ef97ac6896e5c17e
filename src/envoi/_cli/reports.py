"""What `envoi admin` shows to people. Stored text is escaped even in a pipe, and `--json` has it exactly."""

from collections.abc import Iterable, Iterator, Sequence

from .._admin.results import Erasure, Moment, Stats, Story, TaskSummary, Wait
from .._admin.timeline import text_of
from .._protocol.protojson import encode
from .._protocol.tasks import in_words
from .._terminal import inert, one_line
from .showing import show_table, shown_time, write

_LONGEST_VALUE = 200
_CAUSES = {"message": "", "wake": ", woken without a message", "crash": ", after a crash", "stop": ", after a stop"}
_WAITS = {
    "answer": "an answer",
    "authorization": "authorization",
    "signal": "the signal",
    "sleep": "the end of a sleep",
    "child": "the child",
    "slot": "room on a replica",
    "line": "the earlier task",
}


def counted(count: int, noun: str) -> str:
    """Such as "1 task" or "2,000 tasks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def erasure_in_words(erasure: Erasure) -> str:
    """Such as "3 tasks (1 unfinished) and 2 files"."""
    unfinished = f" ({erasure.unfinished:,} unfinished)" if erasure.unfinished else ""
    return f"{counted(erasure.tasks, 'task')}{unfinished} and {counted(erasure.files, 'file')}"


def show_list(tasks: Iterable[TaskSummary]) -> None:
    """The context's id is left out, since a line has no room for a second one."""
    rows = [
        (each.id, in_words(each.state), shown_time(each.updated), each.caller, each.tenant, each.skill)
        for each in tasks
    ]
    show_table(["Id", "State", "Updated", "Caller", "Tenant", "Skill"], rows)


def show_stats(stats: Stats) -> None:
    """A table of the tasks, and then what an operator would look at next."""
    rows = [(skill, state, f"{count:,}") for skill, states in stats.skills.items() for state, count in states.items()]
    show_table(["Skill", "State", "Tasks"], rows)
    longest = f", the oldest for {stats.longest_wait:,.0f} s" if stats.queued else ""
    webhooks = f"{stats.webhooks_pending:,} pending, {stats.webhooks_failing:,} failing, "
    _show_fields(
        [
            ("Tasks", f"{stats.tasks:,}"),
            ("Running", f"{stats.running:,}"),
            ("Queued", f"{stats.queued:,}{longest}"),
            ("Paused", f"{stats.paused:,}"),
            ("Webhooks", f"{webhooks}{stats.webhooks_given_up:,} given up"),
            ("Replicas", f"{stats.replicas:,}"),
        ]
    )


def show_story(story: Story) -> None:
    """Who and what first, then the timeline, and each traceback last."""
    _show_fields(list(_fields_of(story)))
    write("\n")
    show_table(["Time", "What", "Took", "Details"], [_row_of(moment) for moment in story.timeline])
    for moment in story.timeline:
        if moment.traceback:
            lines = "".join(f"    {inert(line)}\n" for line in moment.traceback.rstrip().split("\n"))
            write(f"\nThe traceback of {one_line(moment.kind)} {one_line(moment.name)}:\n{lines}")


def _fields_of(story: Story) -> Iterator[tuple[str, str]]:
    yield "Task", story.id
    yield "State", in_words(story.state)
    yield "Namespace", story.namespace
    yield "Caller", story.caller or "(anonymous)"
    optional = {
        "Tenant": story.tenant,
        "Context": story.context_id,
        "Skill": story.skill,
        "Retry of": story.retry_of,
        "Retried as": story.retried_as,
    }
    yield from ((label, text) for label, text in optional.items() if text)
    for wait in story.waits:
        yield "Waits for", _wait_in_words(wait)
    for child in story.children:
        state = "" if child.state is None else f", {in_words(child.state)}"
        yield "Child", f"{child.task_id or '(no task)'} of {child.agent}{state}"
    for webhook in story.webhooks:
        text = f"{webhook.host or webhook.id}: {webhook.state.replace('_', ' ')}"
        if webhook.next_try is not None:
            text += f", next try at {shown_time(webhook.next_try)}"
        if webhook.last_error:
            text += f". Last error at {shown_time(webhook.last_error_at)}: {webhook.last_error}"
        yield "Webhook", text
    for artifact in story.task.artifacts:
        text = text_of(artifact.parts)
        yield "Output", f"{artifact.name or artifact.artifact_id}: {_shortened(text)}"


def _wait_in_words(wait: Wait) -> str:
    text = _WAITS[wait.kind]
    if wait.name:
        text += f" ({_shortened(wait.name)})"
    return text if wait.until is None else f"{text} until {shown_time(wait.until)}"


def _row_of(moment: Moment) -> tuple[str, str, str, str]:
    what, details = f"{moment.kind} {moment.name}", moment.error
    if moment.kind == "turn":
        what = f"turn {moment.value['turn']}"
        details = f"attempt {moment.value['attempt']}{_CAUSES[moment.value['cause']]}"
    elif moment.value is not None and not details:
        details = moment.value if moment.kind in ("message", "status") else encode(moment.value).decode()
    if moment.tries > 1:
        what += f" ({moment.tries} tries)"
    took = "" if moment.seconds is None else f"{moment.seconds:,.3f} s"
    return shown_time(moment.time), what, took, _shortened(details)


def _show_fields(fields: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in fields)
    write("".join(f"{label:{width}}  {one_line(text)}\n" for label, text in fields))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
