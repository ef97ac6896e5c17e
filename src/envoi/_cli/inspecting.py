"""envoi card, envoi check and envoi console"""

import asyncio
import contextlib
from typing import Any

import click

from .._client.connection import new_http_client
from .._client.discovery import locate
from .._inspect.checking import checked
from .._inspect.tap import Tap
from .._protocol.cards import AgentSkill
from .._protocol.schema_reading import field_in_words, fields_of, in_words
from .._protocol.skills import INPUT, OUTPUT, SCOPES, typed_skills
from .._server.addresses import Addresses
from .._server.lifecycle import on_stop_signal
from .._server.ports import bind, reachable_at
from .._terminal import fail, note, one_line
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


@click.command()
@click.argument("url")
@click.option("--port", default=8100, type=click.IntRange(0, 65535), show_default=True, help="0 picks a free one.")
@click.option("--allow-credentials-to", multiple=True, metavar="ORIGIN", help="Trust another origin on the card.")
def console(url: str, port: int, allow_credentials_to: tuple[str, ...]) -> None:
    """Serve a web console for the agent at URL, on loopback."""
    from .._console.app import Console
    from .._server.listener import Listener

    try:
        locate(url)
        ports = bind("127.0.0.1", port, None)
    except (ValueError, OSError) as error:
        fail(str(error), 2)
    options = {"allow_credentials_to": allow_credentials_to}
    app = Console("/", lambda _: (url, new_http_client(None), options), Addresses(None, (), ["localhost"]))

    async def serve() -> None:
        assert ports.http is not None
        listener, stopping = Listener(app, None, 60), asyncio.Event()
        with on_stop_signal(stopping.set, share=False):
            await listener.listen(ports.http)
            note(f"Serving the console at http://{reachable_at(ports.http)}/")
            await stopping.wait()
        listener.stop_accepting()
        await listener.close()

    with contextlib.closing(ports):
        asyncio.run(serve())
