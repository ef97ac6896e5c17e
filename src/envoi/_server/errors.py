"""What a caller is told about an exception."""

import os

from .._files.blobs import BlobError
from .._logs import logger
from .._protocol.errors import A2AError, InternalError, StorageFullError, UnavailableError
from .._stores.base import StoreError, UnreadableError


def presentable(error: Exception) -> A2AError:
    if isinstance(error, A2AError) and not error._from_client:
        return error
    reference = os.urandom(6).hex()
    logger.error(
        "A request failed (reference %s): %r", reference, error, exc_info=not isinstance(error, StoreError) and error
    )
    if isinstance(error, UnreadableError):
        return InternalError(f"The stored task cannot be read: {error.reason}. Reference: {reference}")
    if isinstance(error, BlobError):
        return (StorageFullError if error.is_full else UnavailableError)(f"{error.reason}. Reference: {reference}")
    if isinstance(error, StoreError):
        return UnavailableError(f"The task store is not available. Reference: {reference}")
    return InternalError(f"Internal error. Reference: {reference}")


def advice(error: A2AError) -> list[tuple[str, str]]:
    """The headers that go with a refusal."""
    headers = {"retry-after": f"{error._retry_after or ''}", "www-authenticate": error._challenge}
    return [(name, value) for name, value in headers.items() if value]
