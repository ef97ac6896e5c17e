"""`envoi card`, which prints an agent's card."""

from collections.abc import Iterator
from typing import Any

import click

from .._protocol.cards import AgentCard, AgentSkill
from .._protocol.schema_reading import describe_field, describe_schema, fields_of
from .._protocol.skills import INPUT, OUTPUT, SCOPES, typed_skills
from .output import print_json, print_table
from .remote import Remote, remote_command

_CAPABILITIES = ("streaming", "push_notifications", "extended_agent_card")


@click.group()
def card() -> None:
    """Read an agent's card."""


@card.command()
@remote_command
@click.option("--extended", is_flag=True, help="Get the extended card.")
async def get(remote: Remote, extended: bool) -> None:
    """Print the card of the agent at URL, which may also be a file."""
    async with remote.client() as client:
        if extended:
            agent_card = await client.extended_card()
        else:
            agent_card = await client.card()
    if remote.as_json:
        print_json(agent_card)
    else:
        print_table(["Field", "Value"], _card_rows(agent_card))


def _card_rows(agent_card: AgentCard) -> Iterator[tuple[str, str]]:
    capabilities = [name for name in _CAPABILITIES if getattr(agent_card.capabilities, name)]
    yield "Name", agent_card.name
    yield "Description", agent_card.description
    yield "Version", agent_card.version
    yield "Capabilities", ", ".join(capabilities)
    yield "Takes", ", ".join(agent_card.default_input_modes)
    yield "Gives", ", ".join(agent_card.default_output_modes)
    for name in agent_card.security_schemes:
        yield "Security", name
    for interface in agent_card.supported_interfaces:
        yield "Interface", f"{interface.protocol_binding} {interface.protocol_version} {interface.url}"
    signatures = typed_skills(agent_card)
    for skill in agent_card.skills:
        if signature := signatures.get(skill.id):
            yield from _typed_skill_rows(skill, signature)
        else:
            yield "Skill", f"{skill.name}: {skill.description}"


def _typed_skill_rows(skill: AgentSkill, signature: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The rows of a skill whose schemas and scopes, its `signature`, are in the card's extension."""
    title = skill.name if skill.name == skill.id else f"{skill.name} ({skill.id})"
    yield "Skill", f"{title}: {skill.description}"
    for field in fields_of(signature[INPUT]):
        yield "  takes", describe_field(field, signature[INPUT])
    output = signature.get(OUTPUT)
    if isinstance(output, dict):
        fields = fields_of(output)
        for field in fields:
            yield "  gives", describe_field(field, output)
        if not fields:
            yield "  gives", describe_schema(output, output)
    scopes = signature.get(SCOPES)
    if isinstance(scopes, list):
        yield "  needs", " ".join(map(str, scopes))
