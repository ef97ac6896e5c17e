"""The agent card.

A field that the protocol requires has a default factory: unlike a plain default, it is written even when empty,
as a card's canonical form demands.
"""

from collections.abc import Mapping
from typing import Any, Self, cast

from msgspec import field

from .._logs import logger
from .errors import invalid_field
from .protojson import Model, parse, required_list, screen_json
from .security import SecurityRequirement, SecurityScheme
from .values import to_json_text


# The instance's dict records whether it was read from a card older than 1.0. See `card_reading`.
class AgentInterface(Model, kw_only=True, dict=True):
    """An address, with the binding and the protocol version spoken there.

    Attributes:
        url: Where requests go.
        protocol_binding: How they travel: "JSONRPC", "HTTP+JSON" or "GRPC".
        tenant: The `tenant` that a client puts into each request to this address. It is empty if there is none.
        protocol_version: The version of A2A, such as "1.0".
    """

    url: str = field(default_factory=str)
    protocol_binding: str = field(default_factory=str)
    tenant: str = ""
    protocol_version: str = field(default_factory=str)


class AgentProvider(Model, kw_only=True):
    """Who runs the agent.

    Attributes:
        url: The provider's website.
        organization: The provider's name.
    """

    url: str = field(default_factory=str)
    organization: str = field(default_factory=str)


class AgentExtension(Model, kw_only=True):
    """An extension that the agent understands, or requires.

    Attributes:
        uri: The extension's identifier, by which a caller asks for it.
        description: What the agent uses it for.
        required: Whether the agent refuses a message that does not ask for it.
        params: Settings whose meaning the extension defines.
    """

    uri: str = ""
    description: str = ""
    required: bool = False
    params: dict[str, Any] | None = None


class AgentCapabilities(Model, kw_only=True):
    """The optional parts of the protocol that an agent offers. A server fills in those left as None.

    Attributes:
        streaming: Whether a task's events can be streamed. An Envoi server defaults to True.
        push_notifications: Whether a task's events can be posted to webhooks. An Envoi server defaults to True.
        extensions: The extensions that the agent understands.
        extended_agent_card: Whether authenticated callers can get a fuller card. An Envoi server defaults to True if
            the agent has one.
    """

    streaming: bool | None = None
    push_notifications: bool | None = None
    extensions: list[AgentExtension] = []
    extended_agent_card: bool | None = None


class AgentSkill(Model, kw_only=True):
    """Something that the agent is good at.

    Attributes:
        id: Tells the skill from the others on its card.
        name: A short title for people. An Envoi server defaults to the id.
        description: What the skill does, for the people and models that choose one. An Envoi server defaults to the
            name.
        tags: Keywords to find the skill by. An Envoi server defaults to the id alone.
        examples: Messages that a caller might send to use it.
        input_modes: The media types that it takes, if they differ from the card's defaults.
        output_modes: The media types that it produces, if they differ from the card's defaults.
        security_requirements: The credentials that this skill needs. Meeting any one entry is enough.
    """

    id: str = field(default_factory=str)
    name: str = field(default_factory=str)
    description: str = field(default_factory=str)
    tags: list[str] = field(default_factory=required_list)
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[SecurityRequirement] = []


class AgentCardSignature(Model, kw_only=True):
    """A JSON Web Signature over a card.

    Attributes:
        protected: The header that the signature covers, as JSON in base64url. It names the algorithm and the key.
        signature: The signature's bytes in base64url.
        header: Further header values, which the signature does not cover.
    """

    protected: str = field(default_factory=str)
    signature: str = field(default_factory=str)
    header: dict[str, Any] | None = None


# The instance's dict keeps the JSON that it was read from, for verifying signatures. See `card_reading`.
class AgentCard(Model, kw_only=True, dict=True):
    """What an agent is, what it can do and where to reach it.

    Attributes:
        name: What people call the agent.
        description: What the agent is for. An Envoi server defaults to the name.
        supported_interfaces: The addresses that it answers at, with the preferred one first.
        provider: Who runs it.
        version: The version of the agent itself, not of the protocol. An Envoi server defaults to "1.0.0".
        documentation_url: A page that tells more about it.
        capabilities: The optional parts of the protocol that it offers.
        security_schemes: The ways to authenticate, under the names that the requirements use.
        security_requirements: The credentials that a caller needs. Meeting any one entry is enough.
        default_input_modes: The media types that it takes, unless a skill lists its own.
        default_output_modes: The media types that it produces, unless a skill lists its own.
        skills: What it can do.
        signatures: Signatures over the rest of the card, as `envoi.auth.sign_card` adds them.
        icon_url: A picture to show beside its name.
    """

    name: str = field(default_factory=str)
    description: str = field(default_factory=str)
    supported_interfaces: list[AgentInterface] = field(default_factory=required_list)
    provider: AgentProvider | None = None
    version: str = field(default_factory=str)
    documentation_url: str | None = None
    capabilities: AgentCapabilities = field(default_factory=AgentCapabilities)
    security_schemes: dict[str, SecurityScheme] = {}
    security_requirements: list[SecurityRequirement] = []
    default_input_modes: list[str] = field(default_factory=required_list)
    default_output_modes: list[str] = field(default_factory=required_list)
    skills: list[AgentSkill] = field(default_factory=required_list)
    signatures: list[AgentCardSignature] = []
    icon_url: str | None = None

    @classmethod
    def from_json(cls, source: bytes | str | Mapping[str, Any]) -> Self:
        """Read a card of any version of A2A, as a client does.

        Values of the wrong type are dropped, with a warning in the log.

        Args:
            source: JSON text, or an object that is already parsed.

        Raises:
            A2AError: The text is not a JSON object, or nests too deeply.
        """
        from .card_reading import read_card  # That module imports this one.

        if isinstance(source, Mapping):
            source = to_json_text(dict(source), "The card")
        elif isinstance(source, str):
            source = source.encode()
        given = parse(screen_json(source))
        if not isinstance(given, dict):
            raise invalid_field("card", "must be a JSON object")
        card, dropped = read_card(given)
        if dropped:
            logger.warning("The card %r has values of the wrong type, which were dropped, in %s", card.name, dropped)
        return cast(Self, card)
