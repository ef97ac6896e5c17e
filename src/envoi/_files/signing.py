"""The ids of files, and the signatures of their addresses. There is no I/O here.

An id has three parts, in hexadecimal: the site's, which tells our files from another Envoi server's; a random one; and
a tag that only fits the caller whose file it is. So whose file an address names is known without reading anything.
How the tags and signatures are made is a stored format.
"""

import hmac
import math
import os
import re
import time
from collections.abc import Iterable
from typing import Self
from urllib.parse import quote

import msgspec

from .._protocol.files import FileAddress

_SITE_DIGITS, _RANDOM_DIGITS, _TAG_DIGITS = 8, 32, 16
_SIGNATURE_DIGITS = 32
_NAME_IN_ADDRESS = 100  # Characters.
# Proxies and clients take some of these for a part of the path, even when they are escaped.
_UNFIT_FOR_A_PATH = re.compile(r"[\x00-\x1f\x7f/\\%]|^\.+")


class Signer(msgspec.Struct, frozen=True):
    """Makes and checks the ids and addresses of files.

    It is made once and stored beside the files, so that every replica has the same.
    """

    site: str
    secret: bytes

    def __repr__(self) -> str:
        return f"Signer(site={self.site!r})"  # Logs must not get the secret.

    @classmethod
    def new(cls) -> Self:
        """A signer for a new site, with a random secret."""
        return cls(os.urandom(_SITE_DIGITS // 2).hex(), os.urandom(32))

    def new_id(self, caller: str, key: str = "") -> str:
        """An id for a file of this caller's. It is random, but the same `key` gives a caller the same id again."""
        random = self._digest("key", caller, key) if key else os.urandom(_RANDOM_DIGITS // 2).hex()
        start = self.site + random[:_RANDOM_DIGITS]
        return start + self._tag(start, caller)

    @property
    def mark(self) -> bytes:
        """What every address of this site has in it."""
        return b"/files/" + self.site.encode()

    def belongs_to(self, file_id: str, caller: str) -> bool:
        """Whether it is an id of this site, and of this caller."""
        return hmac.compare_digest(file_id[-_TAG_DIGITS:], self._tag(file_id[:-_TAG_DIGITS], caller))

    def gave(self, address: FileAddress, caller: str) -> bool:
        """Whether this site gave the address to this caller, however long ago. A file's id is not enough."""
        return self.belongs_to(address.id, caller) and self.has_signed(address.id, address.expires, address.signature)

    def ids_in(self, documents: Iterable[bytes]) -> set[str]:
        """The ids of this site that are named anywhere, even in the middle of a text."""
        pattern = re.compile(rb"/files/(%s[0-9a-f]{%d})" % (self.site.encode(), _RANDOM_DIGITS + _TAG_DIGITS))
        return {found.decode() for document in documents for found in pattern.findall(document)}

    def name_of(self, caller: str) -> str:
        """What stands for a caller in a key."""
        return self._digest("caller", caller)[:_RANDOM_DIGITS]

    def url(self, base: str, file_id: str, name: str, lifetime: float) -> str:
        """A file's first address. The name in it is only for tools such as `curl -O`."""
        escaped = quote(_UNFIT_FOR_A_PATH.sub("_", name[-_NAME_IN_ADDRESS:]), safe="") or "file"
        return self._signed(base, file_id, escaped, lifetime)

    def renewed(self, address: FileAddress, base: str, lifetime: float) -> str:
        """The same file's address below `base`, good for `lifetime` seconds from now."""
        return self._signed(base, address.id, address.name, lifetime)

    def has_signed(self, file_id: str, expires: str, signature: str) -> bool:
        """Whether an address is one that this site gave out."""
        return hmac.compare_digest(signature.encode(), self._signature(file_id, expires).encode())

    def _signed(self, base: str, file_id: str, name: str, lifetime: float) -> str:
        expires = str(math.ceil(time.time() + lifetime))
        return f"{base}/files/{file_id}/{name}?expires={expires}&signature={self._signature(file_id, expires)}"

    def _signature(self, file_id: str, expires: str) -> str:
        return self._digest("address", file_id, expires)[:_SIGNATURE_DIGITS]

    def _tag(self, start: str, caller: str) -> str:
        return self._digest("owner", start, caller)[:_TAG_DIGITS]

    def _digest(self, *words: str) -> str:
        return hmac.new(self.secret, msgspec.json.encode(words), "sha256").hexdigest()
