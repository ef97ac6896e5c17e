"""`envoi admin`, the command of `envoi.Admin`. It works on a store directly, and calls no agent."""

import asyncio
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
from .._engine.chat_history import retry_of
from .._protocol.errors import A2AError
from .._protocol.tasks import state_label
from .._stores.base import StoreError
from .._terminal import fail, note
from .console import loopback_addresses, serve_on_loopback
from .options import Command, option_group, port_option
from .output import ExitCode, print_json, print_json_error, print_table, write
from .reports import format_count, format_erasure, print_stats, print_story, print_tasks
from .serve import DEFAULT_STORE

T = TypeVar("T")

_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_PROGRESS_SECONDS = 1.0


class _Session(NamedTuple):
    """The first argument of every command here: how to open the store, and how to print."""

    new_admin: Callable[[], Admin]
    as_json: bool

    def run(self, operation: Callable[[Admin], Awaitable[T]]) -> T:
        """Open the store for one operation, so that it is not open while a person thinks about a question."""

        async def perform() -> T:
            async with self.new_admin() as admin:
                return await operation(admin)

        return asyncio.run(perform())

    def print(self, value: object, text: str) -> None:
        """Print the value as JSON if that was asked for, and else the text."""
        if self.as_json:
            print_json(value)
        else:
            write(text + "\n")


def _parse_time(text: str) -> datetime:
    """Parse a time in ISO 8601, or an age such as 12h."""
    try:
        if age := re.fullmatch(r"(?P<number>\d*\.?\d+)(?P<unit>[smhd])", text):
            unit = _AGE_UNITS[age["unit"]]
            return datetime.now(UTC) - timedelta(**{unit: float(age["number"])})
        return datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is neither a time such as 2026-03-01T08:00 nor an age such as 12h") from None


_store_options = option_group(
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
_owner_options = option_group(
    click.option("--caller", help="Only this caller's tasks. The anonymous caller is ''."),
    click.option("--tenant", help="Only this tenant's."),
    click.option("--context-id", help="Only this conversation's."),
)
_filter_options = option_group(
    click.option("--state", type=click.Choice(list(STATES)), help="Only those in this state."),
    _owner_options,
    click.option("--skill", help="Only this skill's."),
    click.option(
        "--since", type=_parse_time, metavar="TIME", help="Updated since, such as 12h or 2026-03-01T08:00 in UTC."
    ),
    click.option("--until", type=_parse_time, metavar="TIME", help="Updated before."),
    click.option("--reference", help="Only the one whose caller was shown this."),
    click.option("--failed-webhook", is_flag=True, help="Only those with a webhook that fails or was given up on."),
)


def _store_command(command: Command) -> Command:
    """Add the options that name the store to a command, which gets a _Session. Each failure becomes one line."""

    @functools.wraps(command)
    def run(store: str, namespace: str | None, files: str | None, as_json: bool = False, **parameters: Any) -> None:
        try:
            new_admin = functools.partial(Admin, store, namespace=namespace, files=files)
            command(_Session(new_admin, as_json), **parameters)
        except A2AError as error:
            _fail(type(error).__name__, error.message, ExitCode.INTERNAL, as_json)
        except BrokenPipeError:
            raise  # click handles it, and ends quietly.
        except (StoreError, OSError) as error:
            _fail("StoreError", str(error), ExitCode.INTERNAL, as_json)
        except (ValueError, ImportError) as error:
            _fail(ExitCode.USAGE.error_code, str(error), ExitCode.USAGE, as_json)

    return _store_options(run)


def _fail(code: str, message: str, exit_code: ExitCode, as_json: bool) -> NoReturn:
    """Report a failure, with the command's flags in place of the library's arguments, and exit."""
    message = message.replace("keep_files=True", "--keep-files").replace("as files=", "as --files")
    if as_json:
        print_json_error(code, message)
    fail(message, exit_code)


def _check_selection(task_id: str | None, filters: dict[str, Any], *, required: bool) -> None:
    """Refuse a task's id together with a filter. If `required`, refuse having neither too."""
    given = [name for name, value in filters.items() if value not in (None, False)]
    if task_id is not None and given:
        raise ValueError(f"Give either a task's id or --{given[0].replace('_', '-')}, but not both")
    if required and task_id is None and not given:
        raise ValueError("Give a task's id, or a filter such as --state failed --since 12h")


@click.group()
def admin() -> None:
    """Find, explain, retry, erase and move the tasks in a store."""


@admin.command("list")
@_filter_options
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many at most.")
@click.option("--after", metavar="CURSOR", help="Go on from where an earlier list has ended.")
@_store_command
@_json_option
def list_(session: _Session, limit: int, after: str | None, **filters: Any) -> None:
    """List tasks across callers, the most recently updated first."""
    found, cursor = session.run(lambda admin: first_page(admin.list_tasks(after=after, **filters), limit))
    if session.as_json:
        print_json({"tasks": found, "next": cursor})
        return
    if found:
        print_tasks(found)
    else:
        note("No task matches.")
    if cursor:
        note(f"There are more. To see them, add --after {cursor}")


@admin.command()
@click.argument("task_id")
@_store_command
@_json_option
def inspect(session: _Session, task_id: str) -> None:
    """Tell the whole story of a task."""
    story = session.run(lambda admin: admin.inspect(task_id))
    if session.as_json:
        print_json(story)
    else:
        print_story(story)


@admin.command()
@click.argument("task_id")
@_store_command
@_json_option
def cancel(session: _Session, task_id: str) -> None:
    """Cancel a task."""
    task = session.run(lambda admin: admin.cancel(task_id))
    session.print(task, state_label(task.status.state))


@admin.command("signal")
@click.argument("task_id")
@click.argument("name")
@click.argument("value", default="null")
@_store_command
@_json_option
def signal_(session: _Session, task_id: str, name: str, value: str) -> None:
    """Give VALUE, which is JSON, to the task's ctx.wait_for(NAME)."""
    parsed = typed_json(value, "VALUE")
    session.run(lambda admin: admin.signal(task_id, name, parsed))
    session.print({"task_id": task_id, "name": name}, "sent")


@admin.command()
@click.argument("task_id", required=False)
@_filter_options
@click.option("--repeat", multiple=True, metavar="NAME", help="A failed call to make again though it was handled.")
@click.option("--webhooks", is_flag=True, help="Send again what webhooks have lost, and run no task.")
@_store_command
@_json_option
def retry(session: _Session, task_id: str | None, repeat: tuple[str, ...], webhooks: bool, **filters: Any) -> None:
    """Run a failed or canceled task again from its recorded steps, or all failed ones that match a filter."""
    _check_selection(task_id, filters, required=not webhooks)
    if webhooks:
        count = session.run(lambda admin: admin.retry_webhooks(task_id, **filters))
        session.print({"webhooks": count}, f"{format_count(count, 'webhook')} will be tried again.")
    elif task_id is not None:
        task = session.run(lambda admin: admin.retry(task_id, repeat=repeat))
        session.print(task, task.id)
    else:
        retries = session.run(lambda admin: admin.retry(repeat=repeat, **filters))
        if session.as_json:
            print_json({"tasks": retries})
        else:
            print_table(["Id", "Retry of"], [(each.id, retry_of(each)) for each in retries])
            note(f"{format_count(len(retries), 'task')} will be run again.")


@admin.command()
@click.argument("task_id", required=False)
@_owner_options
@click.option("--keep-files", is_flag=True, help="Leave stored files to their retention.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@_store_command
@_json_option
def erase(session: _Session, task_id: str | None, keep_files: bool, yes: bool, **filters: Any) -> None:
    """Delete a task, a context's tasks or a caller's for good, with their children, webhooks and files."""
    _check_selection(task_id, filters, required=False)
    if task_id is None and filters["caller"] is None and filters["context_id"] is None:
        raise ValueError("Give a task's id, --context-id or --caller")
    if not yes:
        plan = session.run(lambda admin: admin.erase(task_id, keep_files=keep_files, dry_run=True, **filters))
        try:
            click.confirm(f"This erases {format_erasure(plan)} for good. Go on?", abort=True, err=True)
        except click.Abort:
            _fail("Aborted", "Nothing was erased. Answer y, or pass --yes.", ExitCode.INTERNAL, session.as_json)
    erased = session.run(lambda admin: admin.erase(task_id, keep_files=keep_files, **filters))
    session.print(erased, f"Erased {format_erasure(erased)}.")


@admin.command()
@_store_command
@_json_option
def stats(session: _Session) -> None:
    """Count the tasks by skill and state, and what is waiting."""
    counts = session.run(lambda admin: admin.stats())
    if session.as_json:
        print_json(counts)
    else:
        print_stats(counts)


@admin.command()
@click.argument("target", metavar="TARGET_URL")
@_store_command
@_json_option
def copy(session: _Session, target: str) -> None:
    """Copy the agent's tasks to another store, once its servers have stopped. It can be repeated."""
    printed_at = 0.0

    def print_progress(done: int, total: int) -> None:
        nonlocal printed_at
        if done == total or time.monotonic() - printed_at >= _PROGRESS_SECONDS:
            printed_at = time.monotonic()
            end = "\r" if sys.stderr.isatty() and done < total else "\n"
            print(f"{done:,} of {format_count(total, 'task')}", end=end, file=sys.stderr, flush=True)

    copied = session.run(lambda admin: admin.copy_to(target, progress=print_progress))
    session.print({"copied": copied}, f"Copied {format_count(copied, 'task')}.")


@admin.command()
@port_option(8101)
@_store_command
def console(session: _Session, port: int) -> None:
    """Serve a web page for finding, explaining, retrying, signalling and canceling tasks, on loopback."""
    from .._console.operators import operators_app  # It loads Starlette, which would slow down every command.

    session.run(lambda admin: first_page(admin.list_tasks(), 1))  # A wrong store is better told here than on the page.
    app = operators_app(session.new_admin, loopback_addresses())
    serve_on_loopback(app, port, "the operator's view")
