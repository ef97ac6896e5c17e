"""How a card describes authentication."""

from msgspec import field

from .protojson import Model, always_dict, at_most_one


class StringList(Model, kw_only=True):
    """The scopes that a requirement asks of one scheme."""

    list: "_Strings" = []


_Strings = list[str]  # named out here, because StringList's field hides the builtin


class SecurityRequirement(Model, kw_only=True):
    """Schemes that must all be satisfied, by name."""

    schemes: dict[str, StringList] = {}


class APIKeySecurityScheme(Model, kw_only=True):
    """A key in the header, query parameter or cookie called `name`."""

    description: str = ""
    location: str = field(default_factory=str)
    name: str = field(default_factory=str)


class HTTPAuthSecurityScheme(Model, kw_only=True):
    """An `Authorization` header, such as Bearer."""

    description: str = ""
    scheme: str = field(default_factory=str)
    bearer_format: str = ""


class AuthorizationCodeOAuthFlow(Model, kw_only=True):
    """OAuth's authorization code flow."""

    authorization_url: str = field(default_factory=str)
    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=always_dict)
    pkce_required: bool = False


class ClientCredentialsOAuthFlow(Model, kw_only=True):
    """OAuth's client credentials flow."""

    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=always_dict)


class ImplicitOAuthFlow(Model, kw_only=True):
    """OAuth's implicit flow, which the protocol deprecates."""

    authorization_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class PasswordOAuthFlow(Model, kw_only=True):
    """OAuth's password flow, which the protocol deprecates."""

    token_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class DeviceCodeOAuthFlow(Model, kw_only=True):
    """OAuth's device code flow."""

    device_authorization_url: str = field(default_factory=str)
    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=always_dict)


class OAuthFlows(Model, kw_only=True):
    """One OAuth flow."""

    authorization_code: AuthorizationCodeOAuthFlow | None = None
    client_credentials: ClientCredentialsOAuthFlow | None = None
    implicit: ImplicitOAuthFlow | None = None
    password: PasswordOAuthFlow | None = None
    device_code: DeviceCodeOAuthFlow | None = None

    def __post_init__(self) -> None:
        at_most_one(self)


class OAuth2SecurityScheme(Model, kw_only=True):
    """OAuth 2.0."""

    description: str = ""
    flows: OAuthFlows = field(default_factory=OAuthFlows)
    oauth2_metadata_url: str = ""


class OpenIdConnectSecurityScheme(Model, kw_only=True):
    """OpenID Connect, by its discovery URL."""

    description: str = ""
    open_id_connect_url: str = field(default_factory=str)


class MutualTlsSecurityScheme(Model, kw_only=True):
    """A client certificate."""

    description: str = ""


class SecurityScheme(Model, kw_only=True):
    """One way to authenticate."""

    api_key_security_scheme: APIKeySecurityScheme | None = None
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = None
    oauth2_security_scheme: OAuth2SecurityScheme | None = None
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = None
    mtls_security_scheme: MutualTlsSecurityScheme | None = None

    def __post_init__(self) -> None:
        at_most_one(self)
