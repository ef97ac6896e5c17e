"""A2A 0.1, which has only JSON-RPC.

It differs most in three things. The caller chooses a task's id, which the engine keeps as an alias of the real one. A
stream has only updates, and never a task. And a task has at most one webhook, whose config has no id. Envoi gives that
config the caller's id for the task, so that notifications can carry it.
"""

from typing import Any

from ..._protocol.errors import A2AError
from ..._protocol.ids_and_times import new_id
from ..._protocol.walk import Json, RewriteError, rename, rewrite_object, without_none
from .. import operations as op
from . import readers, writers
from .dialect import Dialect

METHODS = {
    "tasks/send": op.SEND,
    "tasks/sendSubscribe": op.STREAM,
    "tasks/get": op.GET,
    "tasks/cancel": op.CANCEL,
    "tasks/resubscribe": op.SUBSCRIBE,
    "tasks/pushNotification/set": op.CREATE_WEBHOOK,
    "tasks/pushNotification/get": op.GET_WEBHOOK,
}
# Without a historyLength, 0.1 sends no history and 1.0 sends all of it.
_WHOLE_HISTORY = 2**31 - 1


class JsonRpc01(Dialect):
    def __init__(self, operation: op.Operation, task_id: str = "", *, wants_history: bool = True) -> None:
        super().__init__(operation)
        self._task_id = task_id  # This is the id by which the caller knows the task.
        self._context_id = ""
        self._wants_history = wants_history
        self._artifact_indexes: dict[str, int] = {}

    # A server uses these.

    def upgrade_request(self, params: Json) -> Json:
        task_id = params.get("id")
        if not (isinstance(task_id, str) and task_id):
            raise RewriteError("is required, and is a string that the caller chooses", "id")
        self._task_id = task_id
        rename(params, "historyLength", "history_length")
        self._wants_history = bool(params.get("historyLength"))
        if self.operation in op.SENDS:
            return self._upgrade_send(params)
        # Setting the config to null is how a webhook is deleted.
        if self.operation is op.CREATE_WEBHOOK and params.get("pushNotificationConfig", {}) is None:
            self.operation = op.DELETE_WEBHOOK
        if self.operation in op.WEBHOOK_OPERATIONS:
            config = readers.wrapped_webhook(params) if self.operation is op.CREATE_WEBHOOK else {}
            return config | {"taskId": task_id, "id": task_id}
        return params

    def downgrade_result(self, result: Json) -> Any:
        if self.operation in op.WEBHOOK_OPERATIONS:
            config = _downgrade_webhook(result) if result else None
            return {"id": self._task_id, "pushNotificationConfig": config}
        task = writers.JSONRPC_01.task(result["task"] if self.operation is op.SEND else result)
        if not self._wants_history:
            task.pop("history", None)
        return task | {"id": self._task_id}

    def downgrade_event(self, event: Json, *, final: bool, fresh: bool) -> list[Json]:
        """A stream cannot carry a task, so the one that opens it goes out as its artifacts and its status."""
        if update := event.get("artifactUpdate"):
            return [self._downgrade_artifact_update(update)]
        task_or_update = event.get("statusUpdate") or event["task"]
        # An artifact gets its index here even if it is not sent, so that later ones keep their places in the task.
        artifacts = [
            self._downgrade_artifact_update({"artifact": artifact}) for artifact in task_or_update.get("artifacts", ())
        ]
        status = {"id": self._task_id, "status": writers.JSONRPC_01.status(task_or_update["status"]), "final": final}
        return [status] if fresh else [*artifacts, status]

    def error_data(self, error: A2AError) -> Any:
        if isinstance(error.details, dict | None):
            return error.details
        return {"details": error.details}  # 0.1 allows only an object.

    def _upgrade_send(self, params: Json) -> Json:
        rename(params, "sessionId", "session_id")
        rename(params, "pushNotification", "push_notification")
        ids = without_none(messageId=new_id(), taskId=self._task_id, contextId=params.get("sessionId"))
        rewrite_object(params, "message", lambda message: readers.JSONRPC.message(message) | ids)
        rewrite_object(params, "pushNotification", lambda config: readers.webhook(config) | {"id": self._task_id})
        configuration = without_none(
            # This field is not specified, but the first samples sent it.
            acceptedOutputModes=params.get("acceptedOutputModes"),
            taskPushNotificationConfig=params.get("pushNotification"),
            historyLength=params.get("historyLength"),
        )
        return without_none(message=params.get("message"), configuration=configuration, metadata=params.get("metadata"))

    def _downgrade_artifact_update(self, update: Json) -> Json:
        artifact = update["artifact"]
        index = self._artifact_indexes.setdefault(artifact["artifactId"], len(self._artifact_indexes))
        legacy = writers.JSONRPC_01.artifact(artifact)
        legacy |= {"index": index, "append": update.get("append", False), "lastChunk": update.get("lastChunk", False)}
        return without_none(id=self._task_id, artifact=legacy, metadata=update.get("metadata"))

    # A client uses these.

    def downgrade_request(self, request: Json) -> Json:
        match self.operation:
            case op.SEND | op.STREAM:
                return self._downgrade_send(request)
            case op.CREATE_WEBHOOK:
                return {"id": request["taskId"], "pushNotificationConfig": _downgrade_webhook(request)}
            case op.GET_WEBHOOK:
                return {"id": request.get("taskId", "")}
            case op.GET:
                return {"historyLength": _WHOLE_HISTORY} | request
        return request

    def upgrade_result(self, result: Json) -> Json:
        if self.operation in op.WEBHOOK_OPERATIONS:
            return readers.wrapped_webhook(result) | without_none(id=result.get("id"), taskId=result.get("id"))
        if self.operation.streams:
            return self._upgrade_event(result)
        task = readers.JSONRPC.task(result)
        task["contextId"] = task.get("contextId") or self._context_id
        return {"task": task} if self.operation is op.SEND else task

    def _downgrade_send(self, request: Json) -> Json:
        message = request["message"]
        configuration = request.get("configuration", {})
        webhook = configuration.get("taskPushNotificationConfig")
        self._task_id = message["taskId"]
        self._context_id = message.get("contextId", "")
        return without_none(
            id=self._task_id,
            sessionId=self._context_id or None,
            message=writers.JSONRPC_01.message(message),
            pushNotification=_downgrade_webhook(webhook) if webhook else None,
            historyLength=configuration.get("historyLength", _WHOLE_HISTORY),
            acceptedOutputModes=configuration.get("acceptedOutputModes"),
            metadata=request.get("metadata"),
        )

    def _upgrade_event(self, event: Json) -> Json:
        if "artifacts" in event:  # It is a whole task, from a server that did not stream after all.
            return {"task": readers.JSONRPC.task(event)}
        update = without_none(taskId=event.get("id"), contextId=self._context_id, metadata=event.get("metadata"))
        if isinstance(artifact := event.get("artifact"), dict):
            update |= without_none(append=artifact.pop("append", None), lastChunk=artifact.pop("lastChunk", None))
            artifact["artifactId"] = str(artifact.pop("index", None) or 0)
            return {"artifactUpdate": readers.JSONRPC.update(update | {"artifact": artifact})}
        if "status" in event:
            return {"statusUpdate": readers.JSONRPC.update(update | {"status": event["status"]})}
        return {}


def _downgrade_webhook(config: Json) -> Json:
    return writers.webhook(config | {"id": None})
