"""Whether a caller may use a skill."""

import contextlib

from .._agents.agent import Agent
from .._agents.port import Caller
from .._auth.schemes import as_caller, insufficient_scope
from .._protocol.errors import A2AError, ForbiddenError, quoted
from .._protocol.security import SecurityRequirement
from .call import RequestInfo
from .settings import SchemesFor


class Permissions:
    """Checks a caller against what a skill requires.

    A skill may have scopes from its decorator, and requirements on either card. All of them count.
    """

    def __init__(self, agent: Agent, schemes_for: SchemesFor | None) -> None:
        self._schemes_for = schemes_for
        self._declared = {name: each for card in agent._cards() for name, each in card.security_schemes.items()}
        self._scopes = {skill.id: skill.scopes for skill in agent._skills.values() if skill.scopes}
        self._requirements: dict[str, list[list[SecurityRequirement]]] = {}
        for card in agent._cards():
            for skill in card.skills:
                if skill.security_requirements:
                    self._requirements.setdefault(skill.id, []).append(skill.security_requirements)

    @property
    def guards_any(self) -> bool:
        """Whether any skill asks for something."""
        return bool(self._scopes or self._requirements)

    async def check(self, skill_id: str, call: RequestInfo) -> None:
        """Raise ForbiddenError unless the caller may."""
        scopes = self._scopes.get(skill_id, [])
        if not set(scopes) <= set(call.caller.scopes):
            raise insufficient_scope(f"The skill {quoted(skill_id)}", scopes)
        for alternatives in self._requirements.get(skill_id, ()):
            for requirement in alternatives:
                if await self._meets(requirement, call):
                    break
            else:
                raise _refusal(skill_id, alternatives)

    async def _meets(self, requirement: SecurityRequirement, call: RequestInfo) -> bool:
        for name, scopes in requirement.schemes.items():
            callers = await self._proven_by(name, call)
            if not any(each.id and set(scopes.list) <= set(each.scopes) for each in callers):
                return False
        return True

    async def _proven_by(self, name: str, call: RequestInfo) -> list[Caller]:
        """Whom the request's credentials prove under the scheme of this name.

        The schemes are asked again, since another may have let the caller in.
        """
        if self._schemes_for is None or call.credentials is None:
            return [call.caller]
        callers = []
        for scheme in self._schemes_for(name, self._declared.get(name)):
            with contextlib.suppress(ForbiddenError):
                callers.append(as_caller(await scheme.authenticate(call.credentials)) or Caller())
        return callers


def _refusal(skill_id: str, alternatives: list[SecurityRequirement]) -> A2AError:
    def in_words(requirement: SecurityRequirement) -> str:
        schemes = requirement.schemes.items()
        return " and ".join(
            f"{name} with the scopes {' '.join(each.list)}" if each.list else name for name, each in schemes
        )

    return ForbiddenError(f"The skill {quoted(skill_id)} needs {', or '.join(map(in_words, alternatives))}")
