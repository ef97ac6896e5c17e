"""The `envoi` logger, whose every record has a `task_id` and a `context_id`."""

import logging

logger = logging.getLogger("envoi")


def about(task_id: str, context_id: str = "") -> dict[str, tuple[str, str]]:
    """As `extra`. Under a name of our own, since logging raises if a host's records have the same one."""
    return {"_envoi_ids": (task_id, context_id)}


def _add_ids(record: logging.LogRecord) -> bool:
    task_id, context_id = vars(record).pop("_envoi_ids", ("", ""))
    vars(record).setdefault("task_id", task_id)
    # A caller chose it, and a format may put it into a line.
    vars(record).setdefault("context_id", context_id if context_id.isprintable() else ascii(context_id))
    return True


logger.addFilter(_add_ids)
