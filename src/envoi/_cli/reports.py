"""The reports that `envoi admin` prints for people.

Stored text is escaped here even in a pipe. Only `--json` has it exactly.
"""

from collections.abc import Iterable, Iterator, Sequence

from .._admin.results import Erasure, Moment, Stats, Story, TaskSummary, Wait
from .._admin.timeline import text_of
from .._protocol.protojson import encode
from .._protocol.tasks import state_label
from .._terminal import escape_controls, one_line
from .output import format_time, print_table, write

_MAX_VALUE_CHARACTERS = 200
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


def format_count(count: int, noun: str) -> str:
    """A number with its noun, such as "1 task" or "2,000 tasks"."""
    plural = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural}"


def format_erasure(erasure: Erasure) -> str:
    """What an erasure deletes, such as "3 tasks (1 unfinished) and 2 files"."""
    unfinished = f" ({erasure.unfinished:,} unfinished)" if erasure.unfinished else ""
    return f"{format_count(erasure.tasks, 'task')}{unfinished} and {format_count(erasure.files, 'file')}"


def print_tasks(tasks: Iterable[TaskSummary]) -> None:
    """Print a table of tasks. The context's id is left out, since a line has no room for a second id."""
    rows = [
        (each.id, state_label(each.state), format_time(each.updated), each.caller, each.tenant, each.skill)
        for each in tasks
    ]
    print_table(["Id", "State", "Updated", "Caller", "Tenant", "Skill"], rows)


def print_stats(stats: Stats) -> None:
    """Print a table of the tasks by skill and state, and then what an operator would look at next."""
    rows = []
    for skill, counts in stats.skills.items():
        rows += [(skill, state, f"{count:,}") for state, count in counts.items()]
    print_table(["Skill", "State", "Tasks"], rows)
    longest = f", the oldest for {stats.longest_wait:,.0f} s" if stats.queued else ""
    webhooks = (
        f"{stats.webhooks_pending:,} pending, {stats.webhooks_failing:,} failing, {stats.webhooks_given_up:,} given up"
    )
    _print_fields(
        [
            ("Tasks", f"{stats.tasks:,}"),
            ("Running", f"{stats.running:,}"),
            ("Queued", f"{stats.queued:,}{longest}"),
            ("Paused", f"{stats.paused:,}"),
            ("Webhooks", webhooks),
            ("Replicas", f"{stats.replicas:,}"),
        ]
    )


def print_story(story: Story) -> None:
    """Print a task's story: its facts first, then its timeline, and each traceback last."""
    _print_fields(list(_story_fields(story)))
    write("\n")
    print_table(["Time", "What", "Took", "Details"], [_timeline_row(moment) for moment in story.timeline])
    for moment in story.timeline:
        if moment.traceback:
            lines = "".join(f"    {escape_controls(line)}\n" for line in moment.traceback.rstrip().split("\n"))
            write(f"\nThe traceback of {one_line(moment.kind)} {one_line(moment.name)}:\n{lines}")


def _story_fields(story: Story) -> Iterator[tuple[str, str]]:
    """The label and the text of each fact about a task."""
    yield "Task", story.id
    yield "State", state_label(story.state)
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
        yield "Waits for", _format_wait(wait)
    for child in story.children:
        state = "" if child.state is None else f", {state_label(child.state)}"
        yield "Child", f"{child.task_id or '(no task)'} of {child.agent}{state}"
    for webhook in story.webhooks:
        text = f"{webhook.host or webhook.id}: {webhook.state.replace('_', ' ')}"
        if webhook.next_try is not None:
            text += f", next try at {format_time(webhook.next_try)}"
        if webhook.last_error:
            text += f". Last error at {format_time(webhook.last_error_at)}: {webhook.last_error}"
        yield "Webhook", text
    for artifact in story.task.artifacts:
        text = text_of(artifact.parts)
        yield "Output", f"{artifact.name or artifact.artifact_id}: {_truncate(text)}"


def _format_wait(wait: Wait) -> str:
    text = _WAITS[wait.kind]
    if wait.name:
        text += f" ({_truncate(wait.name)})"
    if wait.until is not None:
        text += f" until {format_time(wait.until)}"
    return text


def _timeline_row(moment: Moment) -> tuple[str, str, str, str]:
    """The cells of a moment: its time, what happened, how long that took, and its error or else its value."""
    what = f"{moment.kind} {moment.name}"
    details = moment.error
    if moment.kind == "turn":
        what = f"turn {moment.value['turn']}"
        details = f"attempt {moment.value['attempt']}{_CAUSES[moment.value['cause']]}"
    elif moment.value is not None and not details:
        details = moment.value if moment.kind in ("message", "status") else encode(moment.value).decode()
    if moment.tries > 1:
        what += f" ({moment.tries} tries)"
    took = "" if moment.seconds is None else f"{moment.seconds:,.3f} s"
    return format_time(moment.time), what, took, _truncate(details)


def _print_fields(fields: Sequence[tuple[str, str]]) -> None:
    """Print a line for each label and its text, with the texts aligned."""
    width = max(len(label) for label, _ in fields)
    write("".join(f"{label:{width}}  {one_line(text)}\n" for label, text in fields))


def _truncate(text: str) -> str:
    if len(text) <= _MAX_VALUE_CHARACTERS:
        return text
    return text[:_MAX_VALUE_CHARACTERS] + "…"
