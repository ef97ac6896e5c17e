"""Authentication: who a request's caller is, and how the card says what is needed.

One `auth` setting does both, so that the card cannot promise anything other than what is enforced.
"""

import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from .._agents.port import Caller
from .._auth.schemes import Request, Scheme, as_caller
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, UnauthenticatedError
from .._protocol.protojson import validated
from .._protocol.security import SecurityRequirement, SecurityScheme, StringList
from .._protocol.skills import SCOPES, typed_skills
from .rate_limit import RateLimit

Auth = Scheme | Callable[[Request], Any] | Sequence[Scheme | Callable[[Request], Any]]

_MAX_ID_LENGTH = 256
_MAX_CLAIMS_DEPTH = 32


class Guard:
    """Admits or refuses each request, by its credentials and by the rate limit.

    Attributes:
        schemes: The ways to authenticate. Any one of them is enough.
        declared: Those that go on the card, by their names there.
        is_open: There is nothing to check, so `admit` need not be called.
    """

    def __init__(self, auth: Auth | None, per_minute: float | None) -> None:
        self.schemes = [] if auth is None else _parse_auth(auth)
        self.declared: dict[str, Scheme] = {}
        declarable = [scheme for scheme in self.schemes if scheme.declaration is not None]
        for number, scheme in enumerate(declarable, 1):
            name = f"{scheme.name}{number}" if scheme.name in self.declared else scheme.name
            self.declared[name] = scheme
        self._rate_limit = RateLimit(per_minute) if per_minute else None
        self.is_open = not self.schemes and self._rate_limit is None

    def declared_on(self, card: AgentCard) -> AgentCard:
        """Return a copy of the card with these schemes. Any one is enough, so each is a requirement of its own."""
        if self.declared:
            schemes = dict(card.security_schemes)
            requirements = []
            for name, scheme in self.declared.items():
                assert scheme.declaration is not None
                schemes[name] = scheme.declaration
                requirements.append(SecurityRequirement(schemes={name: StringList(list=list(scheme.scopes))}))
            card = replace(card, security_schemes=schemes, security_requirements=requirements)
        return _with_scopes_of_skills(card)

    def schemes_for(self, name: str, declaration: SecurityScheme | None) -> Sequence[Scheme]:
        """Return those that satisfy a scheme which a skill requires. `declaration` is the card's, if it has one.

        A card that was written by hand has its own names, so one that looks for the same credential counts.
        """
        if name in self.declared:
            return [self.declared[name]]
        if declaration is None or declaration.mtls_security_scheme:
            return self.schemes
        wanted = _credential_of(declaration)
        return [
            scheme
            for scheme in self.schemes
            if scheme.declaration is None or _credential_of(scheme.declaration) == wanted
        ]

    async def admit(self, request: Request, address: str) -> Caller:
        """Return the request's caller, or raise the refusal. Anonymous callers are counted by their `address`."""
        caller = await self._authenticate(request) if self.schemes else Caller()
        if len(caller.id) > _MAX_ID_LENGTH:
            raise UnauthenticatedError(f"A caller's id may have {_MAX_ID_LENGTH} characters")
        if self._rate_limit is not None:
            self._rate_limit.count(caller.id or address)
        # The caller is stored in a commit that other tasks share, so a value that cannot be stored is refused here.
        is_plain = type(caller.id) is str and caller.id.isascii() and not caller.claims and not caller.scopes
        return caller if is_plain else validated(caller, "The caller", _MAX_CLAIMS_DEPTH)

    async def _authenticate(self, request: Request) -> Caller:
        """Try each scheme in turn. If none finds a caller, raise the first one's refusal or else a 401."""
        refusal = None
        for scheme in self.schemes:
            try:
                found = await scheme.authenticate(request)
            except A2AError as error:
                if not scheme._lets_others_try:
                    raise
                refusal = refusal or error
            except Exception as error:
                # The error's text is left out, because it may quote the secret, as a KeyError does.
                frames = "".join(traceback.format_tb(error.__traceback__))
                raise RuntimeError(f"Authentication raised {type(error).__name__} at\n{frames}") from None
            else:
                if (caller := as_caller(found)) and caller.id:
                    return caller
        raise refusal or self._unauthenticated(request)

    def _unauthenticated(self, request: Request) -> UnauthenticatedError:
        error = UnauthenticatedError("The credentials are missing or not valid. The card says what is needed.")
        challenges = [challenge for scheme in self.schemes if (challenge := scheme.challenge(request))]
        error._challenge = ", ".join(dict.fromkeys(challenges))
        return error


class _FunctionScheme(Scheme):
    """A user's function of a request, plain or async, as a scheme that does not go on the card."""

    def __init__(self, function: Any) -> None:
        self._function = function

    async def authenticate(self, request: Request) -> Any:
        found = self._function(request)
        return await found if inspect.isawaitable(found) else found


def _parse_auth(auth: Auth) -> list[Scheme]:
    """Check the `auth` setting, and return it as a list of schemes."""
    entries = auth if isinstance(auth, list | tuple) else [auth]
    if not entries or not all(_is_scheme_or_function(entry) for entry in entries):
        raise TypeError("auth takes a scheme from envoi.auth, a function of a request, or a list of those")
    schemes = [entry if isinstance(entry, Scheme) else _FunctionScheme(entry) for entry in entries]
    issuers = {scheme._subjects_of for scheme in schemes if scheme._subjects_of}
    if len(issuers) > 1:
        raise ValueError("Two issuers may use the same `sub`. Give their JWT schemes a `caller_id`.")
    return schemes


def _is_scheme_or_function(entry: object) -> bool:
    # A class is callable too, but passing `Bearer` for `Bearer(...)` is a mistake.
    return isinstance(entry, Scheme) or (callable(entry) and not isinstance(entry, type))


def _credential_of(scheme: SecurityScheme) -> tuple[str, str]:
    """Return where in a request a scheme's credential is. OAuth and OpenID Connect use bearer tokens."""
    if key := scheme.api_key_security_scheme:
        return key.location, key.name.lower()
    http = scheme.http_auth_security_scheme
    return "authorization", http.scheme.lower() if http else "bearer"


def _with_scopes_of_skills(card: AgentCard) -> AgentCard:
    """Publish the scopes of typed skills.

    The protocol has scopes only inside a requirement. So a skill gets the card's requirements, with its scopes added.
    """
    typed = typed_skills(card)
    skills = []
    for skill in card.skills:
        scopes = typed.get(skill.id, {}).get(SCOPES)
        if isinstance(scopes, list):
            requirements = skill.security_requirements or card.security_requirements
            skill = replace(skill, security_requirements=[_with_scopes(each, scopes) for each in requirements])
        skills.append(skill)
    return replace(card, skills=skills)


def _with_scopes(requirement: SecurityRequirement, scopes: list[str]) -> SecurityRequirement:
    schemes = {}
    for name, own_scopes in requirement.schemes.items():
        schemes[name] = StringList(list=list(dict.fromkeys([*own_scopes.list, *scopes])))
    return SecurityRequirement(schemes=schemes)
