"""What a caller is told about an exception."""

import os

from .._files.blobs import BlobError
from .._logs import logger
from .._protocol.errors import A2AError, InternalError, StorageFullError, UnavailableError
from .._stores.base import StoreError, UnreadableError


def public_error(error: Exception) -> A2AError:
    """Return the error that the caller may see.

    An A2AError that was raised for the caller is passed on. Any other may reveal something of the server, so it is
    logged, and the caller gets a neutral one with a reference to that entry in the log.
    """
    if isinstance(error, A2AError) and not error._from_client:
        return error
    reference = os.urandom(6).hex()
    # An outage of the store fails many requests, and their tracebacks would say nothing.
    traceback = None if isinstance(error, StoreError) else error
    logger.error("A request failed (reference %s): %r", reference, error, exc_info=traceback)
    if isinstance(error, UnreadableError):
        return InternalError(f"The stored task cannot be read: {error.reason}. Reference: {reference}")
    if isinstance(error, BlobError):
        kind = StorageFullError if error.is_full else UnavailableError
        return kind(f"{error.reason}. Reference: {reference}")
    if isinstance(error, StoreError):
        return UnavailableError(f"The task store is not available. Reference: {reference}")
    return InternalError(f"Internal error. Reference: {reference}")


def error_headers(error: A2AError) -> list[tuple[str, str]]:
    """Return the headers that tell a caller what to do about a refusal."""
    headers = []
    if error._retry_after:
        headers.append(("retry-after", str(error._retry_after)))
    if error._challenge:
        headers.append(("www-authenticate", error._challenge))
    return headers
