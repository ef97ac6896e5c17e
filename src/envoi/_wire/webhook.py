"""A push notification, as its receiver sees it."""

import hmac
from collections.abc import Mapping

from .._protocol.errors import A2AError, HTTPError
from .._protocol.tasks import Event, StreamResponse

TOKEN_HEADER = "x-a2a-notification-token"
SEQUENCE_HEADER = "envoi-sequence"


def read_webhook(headers: Mapping[str, str], body: bytes | str, *, token: str) -> Event:
    """Check that a push notification carries `token`, as its config's token or credentials, and return its event.

    Raises HTTPError with the `status_code` to answer with: 401 for a wrong token, 400 for a wrong body.
    """
    if not token:
        raise ValueError("token must not be empty, or anyone could post to this webhook")
    given = {name.lower(): value for name, value in headers.items()}
    candidates = given.get(TOKEN_HEADER, ""), given.get("authorization", "").partition(" ")[2]
    if not any(hmac.compare_digest(each.encode(errors="replace"), token.encode()) for each in candidates):
        raise HTTPError("The notification does not carry the expected token", status_code=401)
    try:
        event = StreamResponse.from_json(body).event
    except A2AError as error:
        raise HTTPError(f"The notification cannot be read: {error.message}", status_code=400) from None
    if event is None:
        raise HTTPError("The notification holds no event of a known kind", status_code=400)
    return event
