"""Secrets at rest. A sealed value is a JSON string with a Fernet token in it, which is a stored format."""

import base64
import hashlib
from collections.abc import Sequence

from .. import _extras
from .._protocol.errors import InternalError

_SHORTEST_KEY = 32


class Vault:
    """The first key seals, and any of them opens. With none, values stay as they are."""

    def __init__(self, keys: str | Sequence[str] | None) -> None:
        self._fernet = None
        if keys is not None:
            listed = [keys] if isinstance(keys, str) else list(keys)
            if not listed or not all(isinstance(key, str) and len(key) >= _SHORTEST_KEY for key in listed):
                raise ValueError(
                    f"encryption_key takes {_SHORTEST_KEY} or more random characters, as from secrets.token_urlsafe()"
                )
            _extras.require("auth")
            from cryptography.fernet import Fernet, MultiFernet

            derived = (hashlib.sha256(b"envoi vault 1 " + key.encode()).digest() for key in listed)
            self._fernet = MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in derived])

    def seal(self, value: bytes) -> bytes:
        return value if self._fernet is None else b'"%s"' % self._fernet.encrypt(value)

    def open(self, stored: bytes) -> bytes:
        if not is_sealed(stored):
            return stored
        if self._fernet is not None:
            from cryptography.fernet import InvalidToken

            try:
                return self._fernet.decrypt(stored.strip(b'"'))
            except InvalidToken:
                pass
        raise InternalError("A stored secret was encrypted with a key that is not the server's encryption_key")


def is_sealed(stored: bytes) -> bool:
    """Whether it takes a key to read the value."""
    return stored.startswith(b'"')
