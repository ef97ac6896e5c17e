"""A function as a skill: how it is published, and how it is called."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from .._protocol import skills as wire
from .._protocol.annotations import summary_of
from .._protocol.cards import AgentCard, AgentExtension, AgentSkill
from .._protocol.content import Message
from .._protocol.errors import InvalidParamsError
from .._protocol.protojson import deep_copy, validated
from .._protocol.schema_reading import describe_schema, fields_of
from .arguments import arguments_in
from .card import placeholder_skill
from .context import Context
from .errors import MisuseError
from .functions import run_function
from .parameters import Signature
from .threads import is_async

_SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3.
_HOW_TO_CALL = (
    f"Put a skill's id in the message's metadata as {wire.SKILL_ID}, and its arguments in a data part. "
    "The params have each skill's JSON Schemas."
)


class Skill:
    """A function with typed parameters that callers can pick by its id.

    `declared` has that id, and what the author has given to the decorator.
    """

    def __init__(self, function: Callable[..., Any], declared: AgentSkill, scopes: Sequence[str]) -> None:
        self.id = declared.id
        self.scopes = list(scopes)
        self.signature = Signature(function)
        self._function = function
        self._is_async = is_async(function)
        self._declared = validated(declared, f"The skill {declared.id}")

    def add_to(self, card: AgentCard, *, has_handler: bool) -> None:
        """Publish the skill on a card. `has_handler` is whether the agent has a handler besides its skills."""
        self._add_to_skills(card, has_handler=has_handler)
        self._add_to_extension(card)

    def in_words(self) -> str:
        """The skill and its parameters for an error message, such as "refund(order: text; amount: a number)"."""
        schema = self.signature.input_schema
        fields = []
        for field in fields_of(schema):
            name = field.name if field.is_required else f"{field.name}?"
            expected = describe_schema(field.schema, schema) or "anything"
            fields.append(f"{name}: {expected}")
        return f"{self.id}({'; '.join(fields)})"

    async def run(self, ctx: Context, first_message: Message) -> None:
        """Call the function for one turn. Every turn of a task has the arguments of its first message."""
        try:
            arguments = arguments_in(first_message, self.signature)
        except InvalidParamsError as error:
            raise MisuseError(
                f"The skill {self.id} no longer takes the arguments that this task began with ({error})."
            ) from None
        if self.signature.context_name:
            arguments[self.signature.context_name] = ctx
        parameters = self.signature.python.parameters.values()
        by_position = [
            arguments.pop(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_ONLY
        ]
        call = functools.partial(self._function, *by_position, **arguments)
        await run_function(call, (), ctx._turn, is_async=self._is_async, takes_scalars=True)

    def _add_to_skills(self, card: AgentCard, *, has_handler: bool) -> None:
        """List the skill on the card, merged with any entry that has its id already."""
        placeholder = placeholder_skill(card)
        if not has_handler or placeholder.id == self.id:  # Otherwise the placeholder stays, to stand for the handler.
            card.skills = [each for each in card.skills if each != placeholder]
        if all(each.id != self.id for each in card.skills):
            card.skills.append(AgentSkill(id=self.id, name=self.id, description=self.id, tags=[self.id]))
        card.skills = [self._merged_with(each) if each.id == self.id else each for each in card.skills]

    def _add_to_extension(self, card: AgentCard) -> None:
        """Put the skill's schemas and scopes into the params of the card's skills extension."""
        entry: dict[str, Any] = {wire.INPUT: self.signature.input_schema}
        if self.signature.output_schema is not None:
            entry[wire.OUTPUT] = self.signature.output_schema
        if self.scopes:
            entry[wire.SCOPES] = self.scopes
        params = {"skills": wire.typed_skills(card) | {self.id: deep_copy(entry)}}
        others = [each for each in card.capabilities.extensions if each.uri != wire.EXTENSION]
        extension = AgentExtension(uri=wire.EXTENSION, description=_HOW_TO_CALL, params=params)
        card.capabilities.extensions = [*others, extension]

    def _merged_with(self, listed: AgentSkill) -> AgentSkill:
        """The card's entry for this skill, completed.

        The decorator's arguments come before what the card says, and that before the function's name and docstring.
        """
        declared = self._declared
        name = declared.name or listed.name
        # A description that repeats the name was only filled in, so the docstring comes before it.
        listed_description = "" if listed.description == listed.name else listed.description
        return replace(
            listed,
            name=name,
            description=declared.description or listed_description or summary_of(self.signature.docstring) or name,
            tags=list(declared.tags or listed.tags),
            examples=list(declared.examples or listed.examples),
        )


def checked_scopes(scopes: list[str]) -> list[str]:
    """Return the scopes, or raise ValueError. They go into a header, so each must be what OAuth allows."""
    for scope in scopes:
        if not (isinstance(scope, str) and _SCOPE.fullmatch(scope)):
            raise ValueError(f"A scope is one word of printable ASCII, not {scope!r}. Give several as a list.")
    return scopes
