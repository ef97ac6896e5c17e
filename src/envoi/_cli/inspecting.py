"""envoi card and envoi check"""

from typing import Any

import click

from .._client.connection import new_http_client
from .._inspect.checking import checked
from .._inspect.tap import Tap
from .._protocol.cards import AgentSkill
from .._protocol.schema_reading import field_in_words, fields_of, in_words
from .._protocol.skills import INPUT, OUTPUT, SCOPES, typed_skills
from .._terminal import note, one_line
from .calling import Remote, calls_an_agent, print_json
from .showing import show_table, write


@click.group()
def card() -> None:
    """Read an agent's card."""


@card.command()
@calls_an_agent
@click.option("--extended", is_flag=True, help="Get the extended card.")
async def get(remote: Remote, extended: bool) -> None:
    """Print the card of the agent at URL, which may also be a file."""
    async with remote.client() as client:
        found = await (client.extended_card() if extended else client.card())
    if remote.as_json:
        print_json(found)
        return
    offered = [
        name for name in ("streaming", "push_notifications", "extended_agent_card") if getattr(found.capabilities, name)
    ]
    typed = typed_skills(found)
    rows = [
        ["Name", found.name],
        ["Description", found.description],
        ["Version", found.version],
        ["Capabilities", ", ".join(offered)],
        ["Takes", ", ".join(found.default_input_modes)],
        ["Gives", ", ".join(found.default_output_modes)],
        *(["Security", name] for name in found.security_schemes),
        *(
            ["Interface", f"{each.protocol_binding} {each.protocol_version} {each.url}"]
            for each in found.supported_interfaces
        ),
        *(row for each in found.skills for row in _rows_of(each, typed.get(each.id, {}))),
    ]
    show_table(["Field", "Value"], rows)


def _rows_of(skill: AgentSkill, typed: dict[str, Any]) -> list[list[str]]:
    """`typed` is what the card's extension says of it."""
    title = skill.name if skill.name == skill.id or not typed else f"{skill.name} ({skill.id})"
    rows = [["Skill", f"{title}: {skill.description}"]]
    if typed:
        rows += [["  takes", field_in_words(field, typed[INPUT])] for field in fields_of(typed[INPUT])]
    if isinstance(output := typed.get(OUTPUT), dict):
        lines = [field_in_words(field, output) for field in fields_of(output)] or [in_words(output, output)]
        rows += [["  gives", line] for line in lines]
    if isinstance(scopes := typed.get(SCOPES), list):
        rows.append(["  needs", " ".join(map(str, scopes))])
    return rows


@click.command()
@calls_an_agent
@click.option("--no-tasks", is_flag=True, help="Skip the probes that send a message, and so create tasks.")
@click.option("--text", default="Hello", show_default=True, help="What those probes say.")
async def check(remote: Remote, no_tasks: bool, text: str) -> None:
    """Report the defects of an agent's card and of each interface. Exits with 1 if any is an error."""
    if not no_tasks:
        note("Three probes on each interface send a message, which creates tasks. --no-tasks skips them.")
    report = {}
    async with new_http_client(remote.options["tls"]) as http:
        async for name, defects in checked(
            remote.url, {"timeout": 60, **remote.options}, Tap(http), None if no_tasks else text
        ):
            report[name] = defects = list(dict.fromkeys(defects))
            if not remote.as_json:
                write(f"{name}: {f'{len(defects)} found' if defects else 'ok'}\n")
                for each in defects:
                    level = "error" if each.is_error else "warning"
                    write(f"  {level}, §{each.section}: {one_line(each.problem)}\n    Fix: {each.fix}\n")
    defects = [each for found in report.values() for each in found]
    if remote.as_json:
        print_json({"checked": list(report), "defects": [each._asdict() for each in defects]})
    if any(each.is_error for each in defects):
        raise SystemExit(1)
