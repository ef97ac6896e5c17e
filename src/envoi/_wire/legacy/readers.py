"""Upgrading tasks, messages and webhook configs from any older spelling to that of 1.0.

The older spellings never clash, so one reader takes them all, and a mixture of them too. The input comes from a peer
and may have any shape. What is plainly of the wrong type is left as it is, for msgspec to report.
"""

from typing import Any

from ..._protocol.errors import quoted
from ..._protocol.tasks import TaskState, state_label
from ..._protocol.walk import Json, RewriteError, rename, replace_string, rewrite_each, rewrite_object, without_none
from .. import operations as op

# Before 1.0 a data part holds an object. The official SDKs wrap any other value as {"value": ...}, and set this key in
# the part's metadata.
WRAPPED_DATA_MARK = "data_part_compat"

_PART_KINDS = ("text", "file", "data")
_ROLES = {"user": "ROLE_USER", "agent": "ROLE_AGENT", "assistant": "ROLE_AGENT"}
_STATES = {state_label(state): state.value for state in TaskState} | {
    "unknown": TaskState.UNSPECIFIED.value,
    "cancelled": TaskState.CANCELED.value,
    "TASK_STATE_CANCELLED": TaskState.CANCELED.value,
}
# These two give the field of a StreamResponse: the first by an event's `kind`, and the second by the name of its
# wrapper.
_FIELDS_BY_KIND = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_FIELDS_BY_WRAPPER = {field: field for field in _FIELDS_BY_KIND.values()} | {
    "msg": "message",
    "status_update": "statusUpdate",
    "artifact_update": "artifactUpdate",
}


class Reader:
    """Each method upgrades the object that it is named after, and returns it."""

    def part(self, part: Json) -> Json:
        kind = part.get("kind") or part.get("type")
        if kind is None:
            if part.get("raw") is not None or part.get("url") is not None:
                return part  # It is a file as 1.0 writes it, which fasta2a does in 0.3 too.
            kind = _infer_part_kind(part)
        if kind not in _PART_KINDS:
            raise RewriteError(f"a part's kind is text, file or data, not {quoted(str(kind))}")
        content = part.get(kind)
        if content is None:
            raise RewriteError("is required", kind)
        metadata = part.get("metadata")
        if kind == "text":
            upgraded = {"text": content}
        elif kind == "file":
            upgraded = _file(content)
        else:
            data, metadata = _unwrap_data(self.data(content), metadata)
            upgraded = {"data": data}
        if metadata is not None:
            upgraded["metadata"] = metadata
        return upgraded

    def data(self, content: object) -> object:
        return content

    def message(self, message: Json) -> Json:
        message.pop("kind", None)
        rename(message, "parts", "content")
        replace_string(message, "role", _ROLES)
        rewrite_each(message, "parts", self.part)
        return message

    def status(self, status: Json) -> Json:
        rename(status, "message", "update")
        if isinstance(state := status.get("state"), str):
            status["state"] = _state(state)
        rewrite_object(status, "message", self.message)
        return status

    def artifact(self, artifact: Json) -> Json:
        rewrite_each(artifact, "parts", self.part)
        return artifact

    def task(self, task: Json) -> Json:
        task.pop("kind", None)
        rename(task, "contextId", "sessionId")
        self._status_of(task)
        rewrite_each(task, "history", self.message)
        rewrite_each(task, "artifacts", self.artifact)
        if isinstance(artifacts := task.get("artifacts"), list):
            _add_artifact_ids([artifact for artifact in artifacts if isinstance(artifact, dict)])
        return task

    def update(self, update: Json) -> Json:
        """Upgrade a status update or an artifact update."""
        update.pop("kind", None)
        update.pop("final", None)
        self._status_of(update)
        rewrite_object(update, "artifact", self.artifact)
        return update

    def event(self, event: Json) -> Json:
        """Return a StreamResponse for an event with or without a wrapper. It is empty for one of an unknown kind."""
        if field := wrapper_field_for(event):
            return self._stream_response(field, event)
        for wrapper, field in _FIELDS_BY_WRAPPER.items():
            if isinstance(event.get(wrapper), dict):
                return self._stream_response(field, event[wrapper])
        return {}

    def _stream_response(self, field: str, event: Json) -> Json:
        if field == "task":
            return {field: self.task(event)}
        if field == "message":
            return {field: self.message(event)}
        return {field: self.update(event)}

    def _status_of(self, task_or_update: Json) -> None:
        # Some servers send the state alone.
        if isinstance(task_or_update.get("status"), str):
            task_or_update["status"] = {"state": task_or_update["status"]}
        rewrite_object(task_or_update, "status", self.status)


class Rest03Reader(Reader):
    """For 0.3 over HTTP+JSON.

    That is the ProtoJSON of its proto file, where a data part's value is one level deeper.
    """

    def data(self, content: object) -> object:
        if not isinstance(content, dict):
            return content
        if content and "data" not in content:
            raise RewriteError(
                "in A2A 0.3 its value goes inside a second `data`. For 1.0, send A2A-Version: 1.0.", "data"
            )
        return content.get("data") or {}


JSONRPC = Reader()
REST_03 = Rest03Reader()


def unwrap_result(operation: op.Operation, result: Any) -> Any:
    """Remove the wrappers that do not belong around a result: JSON-RPC's, or a task's where only a task can come."""
    while isinstance(result, dict) and isinstance(result.get("result"), dict) and wrapper_field_for(result) is None:
        result = result["result"]
    if operation in (op.GET, op.CANCEL) and isinstance(result, dict) and "status" not in result:
        return result.get("task", result)
    return result


def is_event(document: Json) -> bool:
    """Whether a document is a task, a message or an update, wrapped or not, that lacks only JSON-RPC's envelope."""
    if any(isinstance(document.get(name), dict) for name in (*_FIELDS_BY_WRAPPER, "status", "artifact")):
        return True
    if "id" in document and isinstance(state := document.get("status"), str):
        return _state(state) in _STATES.values()
    return isinstance(document.get("parts"), list)


def wrapper_field_for(event: Json) -> str | None:
    """Return the field of a StreamResponse for an event that has no wrapper, or None if it is no such event."""
    if (kind := event.get("kind")) is not None:
        return _FIELDS_BY_KIND.get(str(kind)) or _FIELDS_BY_WRAPPER.get(str(kind))
    if "artifact" in event:
        return "artifactUpdate"
    if "status" in event:
        return "task" if "id" in event and "final" not in event else "statusUpdate"
    if "parts" in event or "content" in event:
        return "message"
    return None


def webhook(config: Json) -> Json:
    """Upgrade a push notification config."""
    rewrite_object(config, "authentication", _authentication)
    return config


def wrapped_webhook(wrapper: Json) -> Json:
    """Upgrade a config that comes inside a wrapper, with its task's id beside it."""
    rename(wrapper, "pushNotificationConfig", "push_notification_config")
    rename(wrapper, "taskId", "task_id")
    config = wrapper.get("pushNotificationConfig")
    if not isinstance(config, dict):
        raise RewriteError("must be an object", "pushNotificationConfig")
    return webhook(config) | without_none(taskId=wrapper.get("taskId"))


def _infer_part_kind(part: Json) -> str:
    kinds = [kind for kind in _PART_KINDS if part.get(kind) is not None]
    if len(kinds) != 1:
        raise RewriteError("a part holds exactly one of text, file and data")
    return kinds[0]


def _unwrap_data(data: object, metadata: object) -> tuple[object, object]:
    """Return a data part's value and metadata as they were before an SDK wrapped the value, if one did."""
    if not isinstance(data, dict) or not isinstance(metadata, dict):
        return data, metadata
    if metadata.get(WRAPPED_DATA_MARK) is True and "value" in data:
        del metadata[WRAPPED_DATA_MARK]
        return data["value"], metadata or None
    return data, metadata


def _state(name: str) -> str:
    return _STATES.get(name) or _STATES.get(name.lower().replace("_", "-"), name)


def _authentication(info: Json) -> Json | None:
    schemes = info.pop("schemes", None)
    if isinstance(schemes, list) and schemes:
        info["scheme"] = schemes[0]
    return info or None


def _file(file: object) -> Json:
    if not isinstance(file, dict):
        raise RewriteError("must be an object", "file")
    rename(file, "bytes", "fileWithBytes", "file_with_bytes")
    rename(file, "uri", "fileWithUri", "file_with_uri")
    rename(file, "mimeType", "mime_type")
    content = without_none(raw=file.get("bytes"), url=file.get("uri") or None)
    if len(content) != 1:
        raise RewriteError("holds exactly one of bytes and uri", "file")
    return content | without_none(filename=file.get("name"), mediaType=file.get("mimeType"))


def _add_artifact_ids(artifacts: list[Json]) -> None:
    """Make ids from the indexes of 0.1.

    Its servers often leave every index at 0, so a repeat also gets its position.
    """
    used = set()
    for position, artifact in enumerate(artifacts):
        if "artifactId" not in artifact and "artifact_id" not in artifact:
            index = str(artifact.pop("index", None) or 0)
            artifact["artifactId"] = f"{index}-{position}" if index in used else index
            used.add(index)
