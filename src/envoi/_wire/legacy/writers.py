"""Downgrading tasks, messages and webhook configs from 1.0 to each older spelling.

The input is Envoi's own JSON, so it is known to be valid.
"""

from ..._protocol.tasks import TaskState, state_label
from ..._protocol.walk import Json, rename, rewrite_each, rewrite_object, without_none
from .readers import WRAPPED_DATA_MARK

_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}
_STATES = {state.value: state_label(state) for state in TaskState if state is not TaskState.UNSPECIFIED}


class Writer:
    """For 0.3 over JSON-RPC, where each object names its `kind`. The other spellings are variations of it.

    Each method downgrades the object that it is named after, and returns it.
    """

    kind_key = "kind"
    states = _STATES

    def part(self, part: Json) -> Json:
        metadata = part.get("metadata")
        legacy: Json
        if "text" in part:
            legacy = {self.kind_key: "text", "text": part["text"]}
        elif "data" in part:
            data = part["data"]
            if not isinstance(data, dict):
                data = {"value": data}
                metadata = {**(metadata or {}), WRAPPED_DATA_MARK: True}
            legacy = {self.kind_key: "data", "data": data}
        else:
            file = without_none(
                bytes=part.get("raw"), uri=part.get("url"), name=part.get("filename"), mimeType=part.get("mediaType")
            )
            legacy = {self.kind_key: "file", "file": file}
        if metadata is not None:
            legacy["metadata"] = metadata
        return legacy

    def message(self, message: Json) -> Json:
        message["kind"] = "message"
        message["role"] = _ROLES[message.get("role", "ROLE_AGENT")]
        rewrite_each(message, "parts", self.part)
        return message

    def status(self, status: Json) -> Json:
        status["state"] = self.states.get(status.get("state", ""), "unknown")
        rewrite_object(status, "message", self.message)
        return status

    def artifact(self, artifact: Json) -> Json:
        rewrite_each(artifact, "parts", self.part)
        return artifact

    def task(self, task: Json) -> Json:
        self.status(task["status"])
        rewrite_each(task, "history", self.message)
        rewrite_each(task, "artifacts", self.artifact)
        return self.with_kind(task, "task")

    def event(self, response: Json, *, final: bool) -> Json:
        """Downgrade the event inside a StreamResponse. `final` says that the stream ends with it."""
        if update := response.get("artifactUpdate"):
            self.artifact(update["artifact"])
            return self.with_kind(update, "artifact-update")
        if update := response.get("statusUpdate"):
            self.status(update["status"])
            update["final"] = final
            return self.with_kind(update, "status-update")
        if "task" in response:
            return self.task(response["task"])
        return self.message(response["message"])

    def wrapped_event(self, response: Json, *, final: bool) -> Json:
        """The same, but the event stays in its wrapper."""
        field = next(iter(response))
        return {field: self.event(response, final=final)}

    def with_kind(self, event: Json, kind: str) -> Json:
        event["kind"] = kind
        return event


class Rest03Writer(Writer):
    """For 0.3 over HTTP+JSON. Its readers refuse fields that they do not know, such as `kind`."""

    states = {state.value: state.value for state in TaskState} | {TaskState.CANCELED.value: "TASK_STATE_CANCELLED"}

    def part(self, part: Json) -> Json:
        legacy = super().part(part)
        kind = legacy.pop(self.kind_key)
        if kind == "data":
            legacy["data"] = {"data": legacy["data"]}
        elif kind == "file":
            rename(legacy["file"], "fileWithBytes", "bytes")
            rename(legacy["file"], "fileWithUri", "uri")
        return legacy

    def message(self, message: Json) -> Json:
        message.pop("referenceTaskIds", None)
        rename(message, "content", "parts")
        rewrite_each(message, "content", self.part)
        return message

    def with_kind(self, event: Json, kind: str) -> Json:
        return event


class JsonRpc01Writer(Writer):
    """For 0.1, where parts have a `type`, and messages and artifacts have no ids."""

    kind_key = "type"
    states = _STATES | {TaskState.REJECTED.value: "failed", TaskState.AUTH_REQUIRED.value: "input-required"}

    def message(self, message: Json) -> Json:
        rewrite_each(message, "parts", self.part)
        return without_none(
            role=_ROLES[message["role"]], parts=message.get("parts", []), metadata=message.get("metadata")
        )

    def artifact(self, artifact: Json) -> Json:
        artifact.pop("artifactId", None)
        artifact.pop("extensions", None)
        return super().artifact(artifact)

    def task(self, task: Json) -> Json:
        rename(task, "sessionId", "contextId")
        for index, artifact in enumerate(task.get("artifacts", ())):
            artifact["index"] = index
        return super().task(task)

    def with_kind(self, event: Json, kind: str) -> Json:
        return event


class Fasta2aWriter(Writer):
    """For fasta2a's client, which reads the parts of 1.0 together with 0.3's names for roles and states."""

    def part(self, part: Json) -> Json:
        return part


JSONRPC_03 = Writer()
REST_03 = Rest03Writer()
JSONRPC_01 = JsonRpc01Writer()
FASTA2A = Fasta2aWriter()


def webhook(config: Json) -> Json:
    """Downgrade a push notification config. It is spelled alike in every older version."""
    legacy = without_none(id=config.get("id"), url=config.get("url", ""), token=config.get("token"))
    if info := config.get("authentication"):
        schemes = [info["scheme"]] if "scheme" in info else []
        legacy["authentication"] = without_none(schemes=schemes, credentials=info.get("credentials"))
    return legacy
