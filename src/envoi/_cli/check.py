"""`envoi check`, which reports where an agent departs from the specification."""

import click

from .._client.connection import new_http_client
from .._inspect.card import Defect
from .._inspect.check import check_agent
from .._inspect.tap import Tap
from .._terminal import note, one_line
from .output import print_json, write
from .remote import Remote, remote_command

_DEFAULT_TIMEOUT_SECONDS = 60


@click.command()
@remote_command
@click.option("--no-tasks", is_flag=True, help="Skip the probes that send a message, and so create tasks.")
@click.option("--text", default="Hello", show_default=True, help="What those probes say.")
async def check(remote: Remote, no_tasks: bool, text: str) -> None:
    """Report the defects of an agent's card and of each interface. Exits with 1 if any is an error."""
    if not no_tasks:
        note("Three probes on each interface send a message, which creates tasks. --no-tasks skips them.")
    probe_text = None if no_tasks else text
    options = {"timeout": _DEFAULT_TIMEOUT_SECONDS, **remote.options}
    checked = []
    defects = []
    async with new_http_client(options["tls"]) as http:
        async for subject, found in check_agent(remote.url, options, Tap(http), probe_text):
            distinct = list(dict.fromkeys(found))
            checked.append(subject)
            defects += distinct
            if not remote.as_json:
                _print_defects(subject, distinct)
    if remote.as_json:
        print_json({"checked": checked, "defects": [defect._asdict() for defect in defects]})
    if any(defect.is_error for defect in defects):
        raise SystemExit(1)


def _print_defects(subject: str, defects: list[Defect]) -> None:
    verdict = f"{len(defects)} found" if defects else "ok"
    write(f"{subject}: {verdict}\n")
    for defect in defects:
        level = "error" if defect.is_error else "warning"
        write(f"  {level}, §{defect.section}: {one_line(defect.problem)}\n    Fix: {defect.fix}\n")
