"""Encrypting the secrets that go into a store.

An encrypted, or *sealed*, value is a JSON string with a Fernet token in it. That and the way in which keys are derived
are a stored format.
"""

import base64
import contextlib
import hashlib
from collections.abc import Sequence

from .. import _extras
from .._protocol.errors import InternalError

_MIN_KEY_LENGTH = 32


class Vault:
    """Encrypts and decrypts values with the server's `encryption_key`.

    Args:
        keys: The first key encrypts, and any of them decrypts. With None, values stay as they are.
    """

    def __init__(self, keys: str | Sequence[str] | None) -> None:
        self._fernet = None
        if keys is None:
            return
        listed = [keys] if isinstance(keys, str) else list(keys)
        if not listed or not all(isinstance(key, str) and len(key) >= _MIN_KEY_LENGTH for key in listed):
            raise ValueError(
                f"encryption_key takes {_MIN_KEY_LENGTH} or more random characters, as from secrets.token_urlsafe()"
            )
        _extras.require("auth")
        from cryptography.fernet import Fernet, MultiFernet

        self._fernet = MultiFernet([Fernet(_derive_fernet_key(key)) for key in listed])

    def seal(self, value: bytes) -> bytes:
        """Encrypt a value, if there is a key."""
        if self._fernet is None:
            return value
        return b'"%s"' % self._fernet.encrypt(value)

    def open(self, stored: bytes) -> bytes:
        """Decrypt a stored value, if it is encrypted. Raise InternalError if none of the keys can."""
        if not is_sealed(stored):
            return stored
        if self._fernet is not None:
            from cryptography.fernet import InvalidToken

            with contextlib.suppress(InvalidToken):
                return self._fernet.decrypt(stored.strip(b'"'))
        raise InternalError("A stored secret was encrypted with a key that is not the server's encryption_key")


def is_sealed(stored: bytes) -> bool:
    """Whether it takes a key to read the value."""
    return stored.startswith(b'"')


def _derive_fernet_key(key: str) -> bytes:
    """Turn a user's key of any length into the 32 bytes, in base64, that Fernet takes."""
    digest = hashlib.sha256(b"envoi vault 1 " + key.encode()).digest()
    return base64.urlsafe_b64encode(digest)
