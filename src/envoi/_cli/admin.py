"""envoi admin"""

import asyncio
import contextlib
import functools
import re
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, NoReturn, TypeVar

import click

from .._admin.admin import Admin
from .._admin.commands import first_page, typed_json
from .._admin.filters import STATES
from .._engine.dialogue import retried_by
from .._protocol.errors import A2AError
from .._protocol.tasks import in_words
from .._stores.base import StoreError
from .._terminal import fail, note
from .calling import print_json, with_options
from .consoles import loopback_names, loopback_port, port_option, serve_page
from .reports import counted, erasure_in_words, show_list, show_stats, show_story
from .serve import DEFAULT_STORE
from .showing import show_table, write

T = TypeVar("T")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_PROGRESS_SECONDS = 1.0

_Command = Callable[..., Any]


class _Session(NamedTuple):
    """What every command is given first."""

    new_admin: Callable[[], Admin]
    as_json: bool

    def run(self, verb: Callable[[Admin], Awaitable[T]]) -> T:
        """The store is open only for this long, and not while a person thinks about a question."""

        async def perform() -> T:
            async with self.new_admin() as admin:
                return await verb(admin)

        return asyncio.run(perform())

    def show(self, value: object, text: str) -> None:
        if self.as_json:
            print_json(value)
        else:
            write(text + "\n")


def _time(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d*\.?\d+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is neither a time such as 2026-03-01T08:00 nor an age such as 12h") from None


_store_options = with_options(
    click.option(
        "--store", envvar="ENVOI_STORE", show_envvar=True, default=DEFAULT_STORE, show_default=True, metavar="URL"
    ),
    click.option("--namespace", help="The agent's name.  [default: that of the store's only agent]"),
    click.option(
        "--files",
        envvar="ENVOI_FILES",
        show_envvar=True,
        metavar="FOLDER|URL",
        help="Where large files are kept.  [default: the folder beside a SQLite store]",
    ),
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_owner_options = with_options(
    click.option("--caller", help="Only this caller's tasks. The anonymous caller is ''."),
    click.option("--tenant", help="Only this tenant's."),
    click.option("--context-id", help="Only this conversation's."),
)
_filter_options = with_options(
    click.option("--state", type=click.Choice(list(STATES)), help="Only those in this state."),
    _owner_options,
    click.option("--skill", help="Only this skill's."),
    click.option("--since", type=_time, metavar="TIME", help="Updated since, such as 12h or 2026-03-01T08:00 in UTC."),
    click.option("--until", type=_time, metavar="TIME", help="Updated before."),
    click.option("--reference", help="Only the one whose caller was shown this."),
    click.option("--failed-webhook", is_flag=True, help="Only those with a webhook that fails or was given up on."),
)


def _works_on_a_store(command: _Command) -> _Command:
    """For a command that prints what it has found or done."""
    return _opens_a_store(_json_option(command))


def _opens_a_store(command: _Command) -> _Command:
    """Adds the options that name the store to a command, and makes each of its failures one line."""

    @functools.wraps(command)
    def run(store: str, namespace: str | None, files: str | None, as_json: bool = False, **given: Any) -> None:
        try:
            new_admin = functools.partial(Admin, store, namespace=namespace, files=files)
            command(_Session(new_admin, as_json), **given)
        except A2AError as error:
            _fail(type(error).__name__, error.message, 1, as_json)
        except BrokenPipeError:
            raise  # click ends quietly.
        except (StoreError, OSError) as error:
            _fail("StoreError", str(error), 1, as_json)
        except (ValueError, ImportError) as error:
            _fail("A2ACLI_ERR_USAGE", str(error), 2, as_json)

    return _store_options(run)


def _fail(code: str, message: str, exit_code: int, as_json: bool) -> NoReturn:
    message = message.replace("keep_files=True", "--keep-files").replace("as files=", "as --files")
    if as_json:
        print_json({"error": {"code": code, "message": message}})
    fail(message, exit_code)


def _check_choice(task_id: str | None, filters: dict[str, Any], *, needs_one: bool) -> None:
    given = [name for name, value in filters.items() if value not in (None, False)]
    if task_id is not None and given:
        raise ValueError(f"Give either a task's id or --{given[0].replace('_', '-')}, but not both")
    if needs_one and task_id is None and not given:
        raise ValueError("Give a task's id, or a filter such as --state failed --since 12h")


@click.group()
def admin() -> None:
    """Find, explain, retry, erase and move the tasks in a store."""


@admin.command("list")
@_filter_options
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many at most.")
@click.option("--after", metavar="CURSOR", help="Go on from where an earlier list has ended.")
@_works_on_a_store
def list_(session: _Session, limit: int, after: str | None, **filters: Any) -> None:
    """List tasks across callers, the most recently updated first."""
    found, cursor = session.run(lambda admin: first_page(admin.list_tasks(after=after, **filters), limit))
    if session.as_json:
        return print_json({"tasks": found, "next": cursor})
    if found:
        show_list(found)
    else:
        note("No task matches.")
    if cursor:
        note(f"There are more. To see them, add --after {cursor}")


@admin.command()
@click.argument("task_id")
@_works_on_a_store
def inspect(session: _Session, task_id: str) -> None:
    """Tell the whole story of a task."""
    story = session.run(lambda admin: admin.inspect(task_id))
    if session.as_json:
        print_json(story)
    else:
        show_story(story)


@admin.command()
@click.argument("task_id")
@_works_on_a_store
def cancel(session: _Session, task_id: str) -> None:
    """Cancel a task."""
    task = session.run(lambda admin: admin.cancel(task_id))
    session.show(task, in_words(task.status.state))


@admin.command("signal")
@click.argument("task_id")
@click.argument("name")
@click.argument("value", default="null")
@_works_on_a_store
def signal_(session: _Session, task_id: str, name: str, value: str) -> None:
    """Give VALUE, which is JSON, to the task's ctx.wait_for(NAME)."""
    parsed = typed_json(value, "VALUE")
    session.run(lambda admin: admin.signal(task_id, name, parsed))
    session.show({"task_id": task_id, "name": name}, "sent")


@admin.command()
@click.argument("task_id", required=False)
@_filter_options
@click.option("--repeat", multiple=True, metavar="NAME", help="A failed call to make again though it was handled.")
@click.option("--webhooks", is_flag=True, help="Send again what webhooks have lost, and run no task.")
@_works_on_a_store
def retry(session: _Session, task_id: str | None, repeat: tuple[str, ...], webhooks: bool, **filters: Any) -> None:
    """Run a failed or canceled task again from its recorded steps, or all failed ones that match a filter."""
    _check_choice(task_id, filters, needs_one=not webhooks)
    if webhooks:
        count = session.run(lambda admin: admin.retry_webhooks(task_id, **filters))
        return session.show({"webhooks": count}, f"{counted(count, 'webhook')} will be tried again.")
    if task_id is not None:
        task = session.run(lambda admin: admin.retry(task_id, repeat=repeat))
        return session.show(task, task.id)
    retries = session.run(lambda admin: admin.retry(repeat=repeat, **filters))
    if session.as_json:
        return print_json({"tasks": retries})
    show_table(["Id", "Retry of"], [(each.id, retried_by(each)) for each in retries])
    note(f"{counted(len(retries), 'task')} will be run again.")


@admin.command()
@click.argument("task_id", required=False)
@_owner_options
@click.option("--keep-files", is_flag=True, help="Leave stored files to their retention.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@_works_on_a_store
def erase(session: _Session, task_id: str | None, keep_files: bool, yes: bool, **filters: Any) -> None:
    """Delete a task, a context's tasks or a caller's for good, with their children, webhooks and files."""
    _check_choice(task_id, filters, needs_one=False)
    if task_id is None and filters["caller"] is None and filters["context_id"] is None:
        raise ValueError("Give a task's id, --context-id or --caller")
    if not yes:
        plan = session.run(lambda admin: admin.erase(task_id, keep_files=keep_files, dry_run=True, **filters))
        try:
            click.confirm(f"This erases {erasure_in_words(plan)} for good. Go on?", abort=True, err=True)
        except click.Abort:
            _fail("Aborted", "Nothing was erased. Answer y, or pass --yes.", 1, session.as_json)
    erased = session.run(lambda admin: admin.erase(task_id, keep_files=keep_files, **filters))
    session.show(erased, f"Erased {erasure_in_words(erased)}.")


@admin.command()
@_works_on_a_store
def stats(session: _Session) -> None:
    """Count the tasks by skill and state, and what is waiting."""
    counts = session.run(lambda admin: admin.stats())
    if session.as_json:
        print_json(counts)
    else:
        show_stats(counts)


@admin.command()
@click.argument("target", metavar="TARGET_URL")
@_works_on_a_store
def copy(session: _Session, target: str) -> None:
    """Copy the agent's tasks to another store, once its servers have stopped. It can be repeated."""
    shown_at = 0.0

    def show_progress(done: int, total: int) -> None:
        nonlocal shown_at
        if done == total or time.monotonic() - shown_at >= _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            end = "\r" if sys.stderr.isatty() and done < total else "\n"
            print(f"{done:,} of {counted(total, 'task')}", end=end, file=sys.stderr, flush=True)

    copied = session.run(lambda admin: admin.copy_to(target, progress=show_progress))
    session.show({"copied": copied}, f"Copied {counted(copied, 'task')}.")


@admin.command()
@port_option(8101)
@_opens_a_store
def console(session: _Session, port: int) -> None:
    """Serve a web page for finding, explaining, retrying, signalling and canceling tasks, on loopback."""
    from .._console.operators import operators_view_of  # It loads Starlette, which would slow down every command.

    session.run(lambda admin: first_page(admin.list_tasks(), 1))  # A wrong store is better told here than on the page.
    view = operators_view_of(session.new_admin, loopback_names())
    with contextlib.closing(loopback_port(port)) as ports:
        asyncio.run(serve_page(view, ports, "the operator's view"))
