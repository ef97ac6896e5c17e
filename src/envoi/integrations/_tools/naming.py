"""The names and descriptions of an agent's tools, from its card."""

import itertools
import re
from typing import NamedTuple

from ..._protocol.cards import AgentCard
from ..._protocol.schema_writing import Schema
from ..._protocol.skills import input_schemas

_LONGEST_STEM = 56  # Models' APIs allow 64 characters, and a number may be added.


class SkillTool(NamedTuple):
    """What there is to say of a typed skill's tool."""

    name: str
    title: str
    description: str
    skill_id: str
    schema: Schema


def free_name(wanted: str, taken: set[str]) -> str:
    """A name that a model's API allows and that is not taken. It is from then on."""
    stem = re.sub(r"[^a-z0-9]+", "_", wanted.lower()).strip("_")[:_LONGEST_STEM] or "agent"
    name = next(each for at in itertools.count(1) if (each := f"{stem}_{at}" if at > 1 else stem) not in taken)
    taken.add(name)
    return name


def description_of(card: AgentCard) -> str:
    """For the tool that takes any message."""
    schemas = input_schemas(card)
    if len(card.skills) > 1 and all(schemas.get(each.id) for each in card.skills):
        return f"Answers a question that another tool of {card.name} has come back with. It starts nothing itself."
    skills = [f"- {each.name}: {each.description}" for each in card.skills if each.description != card.description]
    return "\n".join([card.description, *skills])


def skill_tools(card: AgentCard, agent_tool: str, taken: set[str]) -> list[SkillTool]:
    """One for each skill that has a schema. Each is named after the agent's own tool and the skill."""
    tools, schemas = [], input_schemas(card)
    for skill in card.skills:
        if schema := schemas.get(skill.id):
            prefix = agent_tool[: max(_LONGEST_STEM - len(skill.id) - 1, 16)]  # A long name must leave the skill room.
            name = free_name(f"{prefix}_{skill.id}", taken)
            tools.append(
                SkillTool(name, skill.name, skill.description or skill.id, skill.id, schema | {"type": "object"})
            )
    return tools
