"""How a card describes authentication."""

from msgspec import field

from .protojson import Model, check_oneof, required_dict


class StringList(Model, kw_only=True):
    """The scopes that a requirement asks of one scheme.

    Attributes:
        list: The names of the scopes. It is empty if any valid credential will do.
    """

    list: "_Strings" = []


# The type is named out here because, inside StringList, the field `list` hides the builtin.
_Strings = list[str]


class SecurityRequirement(Model, kw_only=True):
    """Schemes that must all be satisfied, by name.

    Attributes:
        schemes: The scopes needed of each scheme, by its name in the card's `security_schemes`.
    """

    schemes: dict[str, StringList] = {}


class APIKeySecurityScheme(Model, kw_only=True):
    """A key in the header, query parameter or cookie called `name`.

    Attributes:
        description: A note for people, such as how to get the credential.
        location: Where the key goes: "header", "query" or "cookie".
        name: The name of that header, query parameter or cookie.
    """

    description: str = ""
    location: str = field(default_factory=str)
    name: str = field(default_factory=str)


class HTTPAuthSecurityScheme(Model, kw_only=True):
    """An `Authorization` header, such as Bearer.

    Attributes:
        description: A note for people, such as how to get the credential.
        scheme: The first word of the header, such as "Bearer" or "Basic".
        bearer_format: A hint at what kind of token is expected, such as "JWT".
    """

    description: str = ""
    scheme: str = field(default_factory=str)
    bearer_format: str = ""


class AuthorizationCodeOAuthFlow(Model, kw_only=True):
    """OAuth's authorization code flow.

    Attributes:
        authorization_url: The page on which a user signs in and consents.
        token_url: Where a client asks for a token.
        refresh_url: Where a client renews a token. It is empty if it is not stated.
        scopes: The scopes that can be asked for, each with a description.
        pkce_required: Whether a client must use PKCE (RFC 7636).
    """

    authorization_url: str = field(default_factory=str)
    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=required_dict)
    pkce_required: bool = False


class ClientCredentialsOAuthFlow(Model, kw_only=True):
    """OAuth's client credentials flow.

    Attributes:
        token_url: Where a client asks for a token.
        refresh_url: Where a client renews a token. It is empty if it is not stated.
        scopes: The scopes that can be asked for, each with a description.
    """

    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=required_dict)


class ImplicitOAuthFlow(Model, kw_only=True):
    """OAuth's implicit flow, which the protocol deprecates.

    Attributes:
        authorization_url: The page on which a user signs in and consents.
        refresh_url: Where a client renews a token. It is empty if it is not stated.
        scopes: The scopes that can be asked for, each with a description.
    """

    authorization_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class PasswordOAuthFlow(Model, kw_only=True):
    """OAuth's password flow, which the protocol deprecates.

    Attributes:
        token_url: Where a client asks for a token.
        refresh_url: Where a client renews a token. It is empty if it is not stated.
        scopes: The scopes that can be asked for, each with a description.
    """

    token_url: str = ""
    refresh_url: str = ""
    scopes: dict[str, str] = {}


class DeviceCodeOAuthFlow(Model, kw_only=True):
    """OAuth's device code flow.

    Attributes:
        device_authorization_url: Where a device gets the code that its user then confirms.
        token_url: Where a client asks for a token.
        refresh_url: Where a client renews a token. It is empty if it is not stated.
        scopes: The scopes that can be asked for, each with a description.
    """

    device_authorization_url: str = field(default_factory=str)
    token_url: str = field(default_factory=str)
    refresh_url: str = ""
    scopes: dict[str, str] = field(default_factory=required_dict)


class OAuthFlows(Model, kw_only=True):
    """One OAuth flow.

    Setting more than one field raises ValueError.

    Attributes:
        authorization_code: A user signs in with a browser, and the client exchanges a code for a token.
        client_credentials: A program gets a token with its own id and secret.
        implicit: A browser is handed the token directly. The protocol deprecates this.
        password: The client sends a user's name and password. The protocol deprecates this.
        device_code: A user confirms a code on another device.
    """

    authorization_code: AuthorizationCodeOAuthFlow | None = None
    client_credentials: ClientCredentialsOAuthFlow | None = None
    implicit: ImplicitOAuthFlow | None = None
    password: PasswordOAuthFlow | None = None
    device_code: DeviceCodeOAuthFlow | None = None

    def __post_init__(self) -> None:
        check_oneof(self)


class OAuth2SecurityScheme(Model, kw_only=True):
    """OAuth 2.0.

    Attributes:
        description: A note for people, such as how to get the credential.
        flows: How a client gets a token.
        oauth2_metadata_url: Where the authorization server describes itself (RFC 8414).
    """

    description: str = ""
    flows: OAuthFlows = field(default_factory=OAuthFlows)
    oauth2_metadata_url: str = ""


class OpenIdConnectSecurityScheme(Model, kw_only=True):
    """OpenID Connect, by its discovery URL.

    Attributes:
        description: A note for people, such as how to get the credential.
        open_id_connect_url: The provider's discovery document, usually at `/.well-known/openid-configuration`.
    """

    description: str = ""
    open_id_connect_url: str = field(default_factory=str)


class MutualTlsSecurityScheme(Model, kw_only=True):
    """A client certificate.

    Attributes:
        description: A note for people, such as how to get the credential.
    """

    description: str = ""


class SecurityScheme(Model, kw_only=True):
    """One way to authenticate.

    Setting more than one field raises ValueError.

    Attributes:
        api_key_security_scheme: An API key.
        http_auth_security_scheme: An `Authorization` header.
        oauth2_security_scheme: An OAuth 2.0 access token.
        open_id_connect_security_scheme: A token from an OpenID Connect provider.
        mtls_security_scheme: A TLS client certificate.
    """

    api_key_security_scheme: APIKeySecurityScheme | None = None
    http_auth_security_scheme: HTTPAuthSecurityScheme | None = None
    oauth2_security_scheme: OAuth2SecurityScheme | None = None
    open_id_connect_security_scheme: OpenIdConnectSecurityScheme | None = None
    mtls_security_scheme: MutualTlsSecurityScheme | None = None

    def __post_init__(self) -> None:
        check_oneof(self)
