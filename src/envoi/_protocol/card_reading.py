"""Reading a card as real servers publish it: in any version, and not always quite right.

`read_card` goes in three steps. It takes the card out of any wrapper, rewrites the JSON of an older version as 1.0's,
and converts that to an `AgentCard`, dropping the values that have the wrong type. The card remembers the JSON that it
came from, because a signature covers that JSON and not what Envoi made of it.
"""

import contextlib
import re
from typing import Any, TypeVar

from . import protojson
from .cards import AgentCard, AgentInterface, AgentSkill
from .errors import A2AError
from .walk import Json, rename, rewrite_each, rewrite_object, without_none

T = TypeVar("T")

# The version of an address in an older card that names none, as 0.1's and many of 0.2's do. An entry of
# `supportedInterfaces` that names none has an empty version.
UNSTATED = "0.x"

# For each `type` that a security scheme has before 1.0, the field of 1.0's SecurityScheme that holds it.
SCHEME_FIELDS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
# The OAuth flows that exist before 1.0. Of several in one scheme, the first in this order is kept.
FLOWS = ("authorizationCode", "clientCredentials", "implicit", "password")

_WRAPPER_KEYS = ("result", "agentCard", "agent_card", "card")
# The upgrade looks these fields up by name, so it must first find those that a card spells in snake case.
_FIELDS_TO_CAMEL_CASE = (
    "supportedInterfaces",
    "additionalInterfaces",
    "preferredTransport",
    "protocolVersion",
    "securitySchemes",
    "supportsAuthenticatedExtendedCard",
)


def read_card(given: Json) -> tuple[AgentCard, list[str]]:
    """Return the card, and the names of the fields from which something was dropped. `given` is changed."""
    given = _unwrap(given)
    source = protojson.encode(given)
    is_older = not (given.get("supportedInterfaces") or given.get("supported_interfaces"))
    card, dropped = _convert_leniently(upgrade_card(given), AgentCard)
    vars(card)["_document"] = source
    if is_older:
        for interface in card.supported_interfaces:
            vars(interface)["_older_url"] = interface.url
    return card, dropped


def is_from_older_card(interface: AgentInterface) -> bool:
    """Whether the interface stands for an address in a card from before 1.0, and has not been pointed elsewhere."""
    return getattr(interface, "_older_url", None) == interface.url


def source_json_of(card: AgentCard) -> Json | None:
    """Return the JSON that the card was read from, or None if it was built in code or has been changed since."""
    source = vars(card).get("_document")
    if source is None:
        return None
    original, _ = read_card(protojson.parse(source))
    if original != card:
        return None
    given: Json = protojson.parse(source)  # `read_card` has changed the first copy.
    return given


def upgrade_card(card: Json) -> Json:
    """Rewrite a card of any version as 1.0's, in place, and return it."""
    for name in _FIELDS_TO_CAMEL_CASE:
        rename(card, name, _snake_case(name))
    if card.get("supportedInterfaces"):
        rewrite_each(card, "supportedInterfaces", _upgrade_interface)
    else:
        card["supportedInterfaces"] = _older_interfaces(card)
    if card.get("supportsAuthenticatedExtendedCard") is True:
        card["capabilities"] = card.get("capabilities") or {}
        rewrite_object(card, "capabilities", lambda capabilities: capabilities | {"extendedAgentCard": True})
    if not card.get("securitySchemes") and isinstance(card.get("authentication"), dict):
        card["securitySchemes"] = _schemes_from_v01(card["authentication"])
        card["security"] = [{name: []} for name in card["securitySchemes"]]
    if isinstance(schemes := card.get("securitySchemes"), dict):
        for name in schemes:
            rewrite_object(schemes, name, _upgrade_scheme)
    rewrite_each(card, "skills", _upgrade_requirements)
    return _upgrade_requirements(card)


def _unwrap(given: Json) -> Json:
    """Return the card itself. Registries and gateways may hand one out inside an object of their own."""
    if "name" not in given:
        for key in _WRAPPER_KEYS:
            if isinstance(inner := given.get(key), dict):
                return inner
    return given


def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def _upgrade_interface(interface: Json) -> Json:
    """Give an interface 1.0's field names, and turn a version that was written as a number into a string."""
    rename(interface, "protocolBinding", "protocol_binding", "transport")
    rename(interface, "protocolVersion", "protocol_version")
    if isinstance(interface.get("protocolVersion"), float):
        interface["protocolVersion"] = str(interface["protocolVersion"])
    return interface


def _older_interfaces(card: Json) -> list[Json]:
    """Return the interfaces of a card from before 1.0: its main address, and then the additional ones."""
    version = card.get("protocolVersion")
    if not version:
        version = "0.3" if card.get("preferredTransport") else UNSTATED
    defaults = {"protocolBinding": "JSONRPC", "protocolVersion": version}

    listed: list[Any] = [{"url": card.get("url"), "transport": card.get("preferredTransport")}]
    if isinstance(additional := card.get("additionalInterfaces"), list):
        listed += additional

    # A card may list its main address again among the additional ones, so equal interfaces get the same key.
    unique = {}
    for given in listed:
        if isinstance(given, dict) and given.get("url"):
            stated = without_none(**_upgrade_interface(given))
            interface = _upgrade_interface(defaults | stated)  # The card's own version may be a number too.
            unique[repr(sorted(interface.items()))] = interface
    return list(unique.values())


def _schemes_from_v01(authentication: Json) -> Json:
    """Return security schemes, in 0.3's form, for the `authentication` of a 0.1 card.

    That field lists only the names of schemes. Its `credentials` may be JSON text with their details.
    """
    names = authentication.get("schemes")
    if not isinstance(names, list):
        return {}
    details = _parse_details(str(authentication.get("credentials")))
    schemes: Json = {}
    for name in map(str, names):
        kind = re.sub("[^a-z0-9]", "", name.lower())
        if kind in ("bearer", "basic", "digest"):
            schemes[name] = {"type": "http", "scheme": name}
        elif kind == "apikey":
            schemes[name] = {
                "type": "apiKey",
                "in": details.get("in", "header"),
                "name": details.get("name", "X-API-Key"),
            }
        elif kind in ("oauth", "oauth2"):
            flow = "authorizationCode" if "authorizationUrl" in details else "clientCredentials"
            flows = {flow: details} if details else {}
            schemes[name] = {"type": "oauth2", "flows": flows}
    return schemes


def _parse_details(credentials: str) -> Json:
    """Return the JSON object in the text, or an empty one if the text is anything else."""
    try:
        details = protojson.parse(protojson.screen_json(credentials.encode()))
    except A2AError:
        return {}
    return details if isinstance(details, dict) else {}


def _upgrade_scheme(scheme: Json) -> Json:
    """Move a security scheme that names its `type` into the field that 1.0 has for that type."""
    field = SCHEME_FIELDS.get(str(scheme.get("type")))
    if field is None or field in scheme:
        return scheme
    rename(scheme, "location", "in")
    rewrite_object(scheme, "flows", _keep_first_flow)
    return {field: scheme}


def _keep_first_flow(flows: Json) -> Json:
    """Reduce a scheme's OAuth flows to one, which is all that 1.0 allows."""
    for name in FLOWS:
        if flows.get(name):
            return {name: flows[name]}
    return flows


def _upgrade_requirements(holder: Json) -> Json:
    """Rewrite the security requirements of a card or a skill, which are called `security` before 1.0."""
    rename(holder, "securityRequirements", "security_requirements")
    holder["securityRequirements"] = holder.get("securityRequirements") or holder.get("security")
    rewrite_each(holder, "securityRequirements", _upgrade_requirement)
    return holder


def _upgrade_requirement(requirement: Json) -> Json:
    """Rewrite `{name: scopes}` as `{"schemes": {name: {"list": scopes}}}`. Either wrapper may be there already."""
    given = requirement.get("schemes")
    if not isinstance(given, dict):
        given = requirement
    schemes = {}
    for name, scopes in given.items():
        schemes[name] = scopes if isinstance(scopes, dict) else {"list": scopes}
    return {"schemes": schemes}


def _convert_leniently(given: Json, kind: type[T]) -> tuple[T, list[str]]:
    """Convert a card or a skill without the values that have the wrong type, and name the fields that had any.

    A list or an object loses only its wrong items, since one bad skill must not keep callers away.
    """
    with contextlib.suppress(A2AError):
        return protojson.convert(given, kind), []
    kept = {}
    dropped = []
    for name, value in given.items():
        if _is_valid(kind, name, value):
            kept[name] = value
            continue
        dropped.append(name)
        if valid_items := _valid_items(kind, name, value):
            kept[name] = valid_items
    with contextlib.suppress(A2AError):
        return protojson.convert(kept, kind), dropped
    return kind(), dropped


def _valid_items(kind: type, name: str, value: Any) -> Any:
    """Return what can be kept of a field's invalid value: the valid items of a list or an object, or else None."""
    if name == "skills" and isinstance(value, list):
        skills = []
        for item in value:
            if isinstance(item, dict):
                skill, _ = _convert_leniently(item, AgentSkill)
                skills.append(skill)
        return protojson.parse(protojson.encode(skills))
    if isinstance(value, list):
        return [item for item in value if _is_valid(kind, name, [item])]
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if _is_valid(kind, name, {key: item})}
    return None


def _is_valid(kind: type, name: str, value: Any) -> bool:
    """Whether the field `name` of the type accepts the value."""
    try:
        protojson.convert({name: value}, kind)
    except A2AError:
        return False
    return True
