"""The names and descriptions of an agent's tools, from its card."""

import re
from typing import NamedTuple

from ..._protocol.cards import AgentCard
from ..._protocol.schema_writing import Schema
from ..._protocol.skills import input_schemas

_MAX_STEM_LENGTH = 56  # Models' APIs allow 64 characters, and a number may be added.
_MIN_PREFIX_LENGTH = 16


class SkillTool(NamedTuple):
    """The definition of a typed skill's tool."""

    name: str
    title: str
    description: str
    skill_id: str
    schema: Schema


def claim_name(wanted: str, taken: set[str]) -> str:
    """Return a name like `wanted` that models' APIs allow and that is not taken, and add it to `taken`."""
    words = re.sub(r"[^a-z0-9]+", "_", wanted.lower()).strip("_")
    stem = words[:_MAX_STEM_LENGTH] or "agent"
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name


def describe_agent(card: AgentCard) -> str:
    """The description of the tool that sends the agent any message."""
    schemas = input_schemas(card)
    if len(card.skills) > 1 and all(schemas.get(skill.id) for skill in card.skills):
        return f"Answers a question that another tool of {card.name} has come back with. It starts nothing itself."
    skills = [f"- {skill.name}: {skill.description}" for skill in card.skills if skill.description != card.description]
    return "\n".join([card.description, *skills])


def skill_tools(card: AgentCard, agent_tool_name: str, taken: set[str]) -> list[SkillTool]:
    """A tool for each skill that has a schema. Each is named after the agent's own tool and the skill."""
    schemas = input_schemas(card)
    tools = []
    for skill in card.skills:
        schema = schemas.get(skill.id)
        if not schema:
            continue
        # A long name of the agent is cut, to leave room for the skill's.
        prefix_length = max(_MAX_STEM_LENGTH - len(f"_{skill.id}"), _MIN_PREFIX_LENGTH)
        tool = SkillTool(
            name=claim_name(f"{agent_tool_name[:prefix_length]}_{skill.id}", taken),
            title=skill.name,
            description=skill.description or skill.id,
            skill_id=skill.id,
            schema=schema | {"type": "object"},
        )
        tools.append(tool)
    return tools
