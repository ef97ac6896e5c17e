"""Making a card of 1.0 readable to every version."""

from ..._protocol.card_reading import FLOWS, SCHEME_FIELDS
from ..._protocol.walk import Json, rename, rewrite_each
from ..operations import JSONRPC
from ..versions import V10, normalize_version


def add_legacy_fields(card: Json) -> Json:
    """Add the fields of 0.3 and 0.1 beside those of 1.0. Each version's readers pass over the others' fields."""
    _add_addresses(card)
    if card["capabilities"].get("extendedAgentCard"):
        card["supportsAuthenticatedExtendedCard"] = True
    if schemes := card.get("securitySchemes"):
        card["securitySchemes"] = {
            name: scheme | _downgrade_scheme(scheme) for name, scheme in schemes.items() if scheme
        }
        names = (scheme.get("scheme") or scheme["type"] for scheme in card["securitySchemes"].values())
        card["authentication"] = {"schemes": list(dict.fromkeys(names))}
    rewrite_each(card, "skills", _add_requirements)
    return _add_requirements(card)


def _add_addresses(card: Json) -> None:
    """An older card has one version, so it lists the interfaces of the newest version before 1.0."""
    by_version: dict[str, list[Json]] = {}
    for interface in card["supportedInterfaces"]:
        by_version.setdefault(normalize_version(interface["protocolVersion"]), []).append(interface)
    by_version.pop(V10, None)
    if not by_version:
        return
    version = max(by_version)
    # JSON-RPC comes first, because a client of 0.1 reads only `url` and speaks nothing else.
    interfaces = sorted(by_version[version], key=lambda interface: interface["protocolBinding"] != JSONRPC)
    card["url"] = interfaces[0]["url"]
    card["protocolVersion"] = f"{version}.0"
    card["preferredTransport"] = interfaces[0]["protocolBinding"]
    card["additionalInterfaces"] = [
        {"url": interface["url"], "transport": interface["protocolBinding"]} for interface in interfaces
    ]


def _downgrade_scheme(scheme: Json) -> Json:
    kind, details = next((kind, scheme[field]) for kind, field in SCHEME_FIELDS.items() if field in scheme)
    legacy = {"type": kind, **details}
    rename(legacy, "in", "location")
    if "flows" in legacy:
        legacy["flows"] = {name: {"scopes": {}, **flow} for name, flow in legacy["flows"].items() if name in FLOWS}
    return legacy


def _add_requirements(card_or_skill: Json) -> Json:
    if requirements := card_or_skill.get("securityRequirements"):
        card_or_skill["security"] = [_downgrade_requirement(requirement) for requirement in requirements]
    return card_or_skill


def _downgrade_requirement(requirement: Json) -> Json:
    return {name: scopes.get("list", []) for name, scopes in requirement.get("schemes", {}).items()}
