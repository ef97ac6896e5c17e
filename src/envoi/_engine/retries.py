"""Finding the retry that an operator has made of a task. `_admin/retrying.py` makes them."""

import hashlib

from .._protocol.protojson import encode
from .._stores.base import Store
from .._stores.records import Head


def retry_key_digest(task_id: str) -> str:
    """Return the idempotency key of a task's retry. It is stored, so how it is made is part of the format."""
    return hashlib.sha256(encode({"retryOf": task_id})).hexdigest()


async def find_retry(store: Store, task_id: str) -> Head | None:
    """Return the retry that has been made of this task, if there is one."""
    key = await store.find_key(retry_key_digest(task_id))
    return None if key is None else await store.head(key.task_id)
