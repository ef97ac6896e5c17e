"""Who gets in, and how often."""

import inspect
import math
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from .._agents.port import Caller
from .._auth.schemes import Request, Scheme, as_caller
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, TooManyRequestsError, UnauthenticatedError
from .._protocol.protojson import validated
from .._protocol.security import SecurityRequirement, SecurityScheme, StringList
from .._protocol.skills import SCOPES, typed_skills

Auth = Scheme | Callable[[Request], Any] | Sequence[Scheme | Callable[[Request], Any]]

_MAX_ID_LENGTH = 256
_MAX_CALLERS_COUNTED = 100_000


class Guard:
    def __init__(self, auth: Auth | None, per_minute: float | None) -> None:
        given = [] if auth is None else auth if isinstance(auth, list | tuple) else [auth]
        usable = (isinstance(each, Scheme) or (callable(each) and not isinstance(each, type)) for each in given)
        if auth is not None and not (given and all(usable)):
            raise TypeError("auth takes a scheme from envoi.auth, a function of a request, or a list of those")
        self.schemes = [each if isinstance(each, Scheme) else _Function(each) for each in given]
        if len({each._subjects_of for each in self.schemes} - {""}) > 1:
            raise ValueError("Two issuers may use the same `sub`. Give their JWT schemes a `caller_id`.")
        self.declared: dict[str, Scheme] = {}  # By their names on the card.
        for at, scheme in enumerate((each for each in self.schemes if each.declaration is not None), 1):
            self.declared[f"{scheme.name}{at}" if scheme.name in self.declared else scheme.name] = scheme
        self.is_open = not (self.schemes or per_minute)
        self._per_minute = per_minute
        self._drained_at: OrderedDict[str, float] = OrderedDict()

    def declared_on(self, card: AgentCard) -> AgentCard:
        """Any one scheme is enough, so each is a requirement of its own."""
        if self.declared:
            schemes = {name: each.declaration for name, each in self.declared.items() if each.declaration is not None}
            requirements = [
                SecurityRequirement(schemes={name: StringList(list=list(each.scopes))})
                for name, each in self.declared.items()
            ]
            card = replace(card, security_schemes=card.security_schemes | schemes, security_requirements=requirements)
        return _with_skills_scopes(card)

    def schemes_for(self, name: str, declaration: SecurityScheme | None) -> Sequence[Scheme]:
        """Those that can prove a scheme which a skill's requirement names. `declaration` is the card's, if it has one.

        A card that was written by hand has its own names, so one that looks for the same credential counts.
        """
        if name in self.declared:
            return [self.declared[name]]
        if declaration is None or declaration.mtls_security_scheme:
            return self.schemes
        wanted = _credential_of(declaration)
        return [each for each in self.schemes if each.declaration is None or _credential_of(each.declaration) == wanted]

    async def admit(self, request: Request, address: str) -> Caller:
        caller = await self._identify(request) if self.schemes else Caller()
        if len(caller.id) > _MAX_ID_LENGTH:
            raise UnauthenticatedError(f"A caller's id may have {_MAX_ID_LENGTH} characters")
        if self._per_minute:
            self._count(caller.id or address, 60 / self._per_minute)
        # It is stored, in a commit that other tasks share.
        is_plain = type(caller.id) is str and caller.id.isascii() and not (caller.claims or caller.scopes)
        return caller if is_plain else validated(caller, "The caller", 32)

    async def _identify(self, request: Request) -> Caller:
        refusal = None
        for scheme in self.schemes:
            try:
                found = await scheme.authenticate(request)
            except A2AError as error:
                if not scheme._lets_others_try:
                    raise
                refusal = refusal or error
            except Exception as error:  # its text may quote the secret, as a KeyError does
                frames = "".join(traceback.format_tb(error.__traceback__))
                raise RuntimeError(f"Authentication raised {type(error).__name__} at\n{frames}") from None
            else:
                if (caller := as_caller(found)) and caller.id:
                    return caller
        if refusal is None:
            refusal = UnauthenticatedError("The credentials are missing or not valid. The card says what is needed.")
            challenges = filter(None, (each.challenge(request) for each in self.schemes))
            refusal._challenge = ", ".join(dict.fromkeys(challenges))
        raise refusal

    def _count(self, name: str, cost: float) -> None:
        """A leaky bucket that holds a minute's requests."""
        now = time.monotonic()
        drained_at = max(self._drained_at.get(name, now), now) + cost
        if (excess := drained_at - now - max(60, cost)) > 1e-6:
            error = TooManyRequestsError(
                f"A caller may make {self._per_minute:g} requests a minute (max_requests_per_minute)"
            )
            error._retry_after = math.ceil(excess)
            raise error
        self._drained_at[name] = drained_at
        self._drained_at.move_to_end(name)
        if len(self._drained_at) > _MAX_CALLERS_COUNTED or next(iter(self._drained_at.values())) < now:
            self._drained_at.popitem(last=False)


def _credential_of(scheme: SecurityScheme) -> tuple[str, str]:
    """Where in a request it is. OAuth and OpenID Connect use bearer tokens."""
    if key := scheme.api_key_security_scheme:
        return key.location, key.name.lower()
    http = scheme.http_auth_security_scheme
    return "authorization", http.scheme.lower() if http else "bearer"


def _with_skills_scopes(card: AgentCard) -> AgentCard:
    """A typed skill needs what the card does, and its own scopes. The protocol has no place for those but a scheme."""
    typed, skills = typed_skills(card), []
    for skill in card.skills:
        scopes = typed.get(skill.id, {}).get(SCOPES)
        if isinstance(scopes, list):
            ways = [each.schemes for each in skill.security_requirements or card.security_requirements]
            requirements = [
                SecurityRequirement(schemes={name: _with(each, scopes) for name, each in way.items()}) for way in ways
            ]
            skill = replace(skill, security_requirements=requirements)
        skills.append(skill)
    return replace(card, skills=skills)


def _with(given: StringList, scopes: list[str]) -> StringList:
    return StringList(list=list(dict.fromkeys([*given.list, *scopes])))


class _Function(Scheme):
    def __init__(self, function: Any) -> None:
        self._function = function

    async def authenticate(self, request: Request) -> Any:
        found = self._function(request)
        return await found if inspect.isawaitable(found) else found
