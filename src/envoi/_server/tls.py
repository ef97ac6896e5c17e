"""Certificates, described once for HTTP and gRPC."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class TLS:
    """The PEM files with which a server or a client uses TLS, on every binding.

    Args:
        cert: Our own certificate, with its chain. A server needs one.
        key: Its private key, unencrypted.
        ca: Who must have signed the other side's certificate. For a client it replaces the usual authorities.
            On a server it makes client certificates required.
    """

    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    ca: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("TLS takes cert and key together")
        self._pem()  # Unlike OpenSSL, this names a file that is missing.
        try:
            self._loaded_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        except ssl.SSLError as error:
            raise ValueError(f"{self} must be PEM files, and the key must be the certificate's: {error}") from None

    def _loaded_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.ca is not None:
            context.load_verify_locations(self.ca)
        if self.cert is not None:
            context.load_cert_chain(self.cert, self.key, password="")  # With None, OpenSSL would prompt for one.
        return context

    def _pem(self) -> list[bytes | None]:
        """Return the contents of `cert`, `key` and `ca`, as gRPC takes them."""
        return [None if file is None else Path(file).read_bytes() for file in (self.cert, self.key, self.ca)]
