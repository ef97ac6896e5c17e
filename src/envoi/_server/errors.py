"""What a caller is told about an exception."""

import logging
import os

from .._protocol.errors import A2AError, InternalError, UnavailableError
from .._stores.base import StoreError, UnreadableError

logger = logging.getLogger("envoi")


def presentable(error: Exception) -> A2AError:
    if isinstance(error, A2AError) and not error._from_client:
        return error
    reference = os.urandom(6).hex()
    logger.error(
        "A request failed (reference %s): %r", reference, error, exc_info=not isinstance(error, StoreError) and error
    )
    if isinstance(error, UnreadableError):
        return InternalError(f"The stored task cannot be read: {error.reason}. Reference: {reference}")
    if isinstance(error, StoreError):
        return UnavailableError(f"The task store is not available. Reference: {reference}")
    return InternalError(f"Internal error. Reference: {reference}")
