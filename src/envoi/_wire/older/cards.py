"""Cards of every version read as 1.0's, and a 1.0 card made readable to every version."""

from typing import Any

from ..operations import JSONRPC
from ..versions import V03, V10, family
from .walk import Json, each, one, present, rename

# The version of a card that names none, as 0.1's and many of 0.2's do.
UNSTATED = "0.x"

_SCHEME_FIELDS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
_FLOWS = ("authorizationCode", "clientCredentials", "implicit", "password")


def card_in(card: Json) -> Json:
    for name in "supportedInterfaces", "additionalInterfaces", "preferredTransport", "protocolVersion":
        rename(card, name, _snake_case(name))
    rename(card, "securitySchemes", "security_schemes")
    if not card.get("supportedInterfaces"):
        main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
        listed = card.get("additionalInterfaces")
        card["supportedInterfaces"] = [main, *(listed if isinstance(listed, list) else ())]
        version = card.get("protocolVersion") or (V03 if card.get("preferredTransport") else UNSTATED)
    else:
        version = card.get("protocolVersion") or V10
    each(card, "supportedInterfaces", lambda interface: _interface_in(interface, version))
    if isinstance(interfaces := card["supportedInterfaces"], list):
        card["supportedInterfaces"] = list(
            {repr(interface): interface for interface in interfaces if interface}.values()
        )
    if card.get("supportsAuthenticatedExtendedCard") is True:
        card["capabilities"] = card.get("capabilities") or {}
        one(card, "capabilities", lambda capabilities: capabilities | {"extendedAgentCard": True})
    if isinstance(schemes := card.get("securitySchemes"), dict):
        for name in schemes:
            one(schemes, name, _scheme_in)
    each(card, "skills", _requirements_in)
    return _requirements_in(card)


def card_out(card: Json) -> Json:
    """Adds the older fields. Each version's readers pass over the others'."""
    older = [each for each in card["supportedInterfaces"] if family(each["protocolVersion"]) != V10]
    newest = max((family(each["protocolVersion"]) for each in older), default="")
    # JSON-RPC first, since 0.1 has only `url`, and nothing else to speak there.
    ways = sorted(
        (each for each in older if family(each["protocolVersion"]) == newest),
        key=lambda each: each["protocolBinding"] != JSONRPC,
    )
    if ways:
        card |= {"url": ways[0]["url"], "protocolVersion": f"{newest}.0"}
        card["preferredTransport"] = ways[0]["protocolBinding"]
        card["additionalInterfaces"] = [{"url": each["url"], "transport": each["protocolBinding"]} for each in ways]
    if card["capabilities"].get("extendedAgentCard"):
        card["supportsAuthenticatedExtendedCard"] = True
    if schemes := card.get("securitySchemes"):
        card["securitySchemes"] = {name: scheme | _scheme_out(scheme) for name, scheme in schemes.items() if scheme}
        names = (scheme.get("scheme") or scheme["type"] for scheme in card["securitySchemes"].values())
        card["authentication"] = {"schemes": list(dict.fromkeys(names))}
    each(card, "skills", _requirements_out)
    return _requirements_out(card)


def _interface_in(interface: Json, version: Any) -> Json:
    rename(interface, "protocolBinding", "protocol_binding", "transport")
    rename(interface, "protocolVersion", "protocol_version")
    if not interface.get("url"):
        return {}
    return present(
        url=interface["url"],
        protocolBinding=interface.get("protocolBinding") or JSONRPC,
        protocolVersion=interface.get("protocolVersion") or version,
        tenant=interface.get("tenant"),
    )


def _scheme_in(scheme: Json) -> Json:
    field = _SCHEME_FIELDS.get(str(scheme.get("type")))
    if field is None or field in scheme:
        return scheme
    rename(scheme, "location", "in")
    # 1.0 has one flow to a scheme.
    one(scheme, "flows", lambda flows: next(({name: flows[name]} for name in _FLOWS if flows.get(name)), flows))
    return {field: scheme}


def _scheme_out(scheme: Json) -> Json:
    kind, details = next((kind, scheme[field]) for kind, field in _SCHEME_FIELDS.items() if field in scheme)
    older = {"type": kind, **details}
    rename(older, "in", "location")
    if "flows" in older:
        older["flows"] = {name: {"scopes": {}, **flow} for name, flow in older["flows"].items() if name in _FLOWS}
    return older


def _requirements_in(holder: Json) -> Json:
    rename(holder, "securityRequirements", "security_requirements")
    holder["securityRequirements"] = holder.get("securityRequirements") or holder.get("security")
    each(holder, "securityRequirements", _requirement_in)
    return holder


def _requirement_in(requirement: Json) -> Json:
    schemes = requirement["schemes"] if isinstance(requirement.get("schemes"), dict) else requirement
    return {"schemes": {name: each if isinstance(each, dict) else {"list": each} for name, each in schemes.items()}}


def _requirements_out(holder: Json) -> Json:
    if requirements := holder.get("securityRequirements"):
        holder["security"] = [
            {name: scopes.get("list", []) for name, scopes in each.get("schemes", {}).items()} for each in requirements
        ]
    return holder


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
