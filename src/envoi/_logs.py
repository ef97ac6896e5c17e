"""The `envoi` logger, whose every record has a `task_id` and a `context_id`."""

import logging

logger = logging.getLogger("envoi")

# The ids travel under a name of Envoi's own, since logging raises if `extra` has one that a host's records have too.
_IDS_KEY = "_envoi_ids"


def task_extra(task_id: str, context_id: str = "") -> dict[str, tuple[str, str]]:
    """Return the `extra` argument that ties a log record to a task."""
    return {_IDS_KEY: (task_id, context_id)}


def _add_ids(record: logging.LogRecord) -> bool:
    """Give the record a `task_id` and a `context_id`, unless the host has. As a filter, this lets every record pass."""
    attributes = vars(record)
    task_id, context_id = attributes.pop(_IDS_KEY, ("", ""))
    # A caller chose the context's id, and a format may put it into a line, so it must not bring a line break along.
    if not context_id.isprintable():
        context_id = ascii(context_id)
    attributes.setdefault("task_id", task_id)
    attributes.setdefault("context_id", context_id)
    return True


logger.addFilter(_add_ids)
