"""Between the engine's records and the rows of the schema."""

import hashlib
from typing import Any

import msgspec

from ..._protocol.tasks import TaskState
from ..base import Head, Owner, Record, Webhook, Write

_HEAD_COLUMNS = len(Head.__struct_fields__)


def head_of(row: Any) -> Head:
    fields = dict(zip(Head.__struct_fields__, row, strict=False))
    for name in "caller", "tenant", "context_id":
        fields[name] = fields[name].decode()
    fields["state"] = TaskState(fields["state"])
    return Head(**fields)


def record_of(row: Any) -> Record:
    head, (snapshot_seq, snapshot, work, tail) = head_of(row), row[_HEAD_COLUMNS:]
    return Record(head, snapshot, work, tail.split(b"\n")[snapshot_seq - head.seq :] if tail else ())


def webhook_of(row: Any) -> Webhook:
    return Webhook(row[0], row[1].decode(), *row[2:])


def alias_digest(namespace: str, owner: Owner, name: str) -> str:
    """It is stored, so how it is made is part of the format."""
    return hashlib.sha256(msgspec.json.encode((namespace, *owner, name))).hexdigest()


def row_for(namespace: str, write: Write) -> tuple[Any, ...]:
    """As the type envoi.write."""
    head, key, alias, webhook = write.head, write.key, write.alias, write.webhook
    return (
        *(head.id, head.caller.encode(), head.tenant.encode(), head.context_id.encode(), head.created, head.updated),
        *(head.state.value, head.seq, head.turn, head.epoch, head.holder, head.hidden),
        *(write.guard or (None, None)),
        *(len(write.events), b"\n".join(write.events)),
        *(write.snapshot or (None, None)),
        *(write.work, head.is_over),
        *((key.digest, key.content, key.expires, key.keeps_task) if key else (None,) * 4),
        *((alias_digest(namespace, head.owner, alias.name), alias.replaces) if alias else (None,) * 2),
        *((webhook.id.encode(), webhook.config, webhook.version) if webhook else (None,) * 3),
    )
