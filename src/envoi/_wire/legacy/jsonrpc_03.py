"""A2A 0.3 over JSON-RPC. It covers 0.2 too."""

from copy import deepcopy
from typing import Any

from ..._protocol.walk import Json, RewriteError, rename, rewrite_each, rewrite_object, without_none
from .. import operations as op
from . import readers, writers
from .dialect import Dialect

METHODS = {
    "message/send": op.SEND,
    "message/stream": op.STREAM,
    "tasks/get": op.GET,
    "tasks/cancel": op.CANCEL,
    "tasks/resubscribe": op.SUBSCRIBE,
    "tasks/pushNotificationConfig/set": op.CREATE_WEBHOOK,
    "tasks/pushNotificationConfig/get": op.GET_WEBHOOK,
    "tasks/pushNotificationConfig/list": op.LIST_WEBHOOKS,
    "tasks/pushNotificationConfig/delete": op.DELETE_WEBHOOK,
    "agent/getAuthenticatedExtendedCard": op.EXTENDED_CARD,
}
# Clients of 0.3 ask for this id after they have set a config without one.
DEFAULT_WEBHOOK_ID = "default"

_WEBHOOK_FIELDS = "pushNotificationConfig", "push_notification_config", "pushNotification", "push_notification"


class JsonRpc03(Dialect):
    _may_be_fasta2a = False

    def upgrade_request(self, params: Json) -> Json:
        if self.operation in op.SENDS:
            self._may_be_fasta2a = _has_no_kind(params.get("message"))
            rewrite_object(params, "message", readers.JSONRPC.message)
            rewrite_object(params, "configuration", upgrade_configuration)
        elif self.operation is op.CREATE_WEBHOOK:
            return _with_default_id(readers.wrapped_webhook(params))
        elif self.operation in op.WEBHOOK_OPERATIONS:
            rename(params, "taskId", "id")
            rename(params, "id", "pushNotificationConfigId", "push_notification_config_id")
        return params

    def downgrade_result(self, result: Json) -> Any:
        match self.operation:
            case op.SEND:
                return self._downgrade_one_event(result, final=True)
            case op.GET | op.CANCEL:
                return writers.JSONRPC_03.task(result)
            case op.CREATE_WEBHOOK | op.GET_WEBHOOK:
                return _downgrade_webhook(result)
            case op.LIST_WEBHOOKS:
                return [_downgrade_webhook(config) for config in result.get("configs", ())]
            case op.DELETE_WEBHOOK:
                return None
        return result  # It is the extended card, which was made for the caller's version.

    def downgrade_event(self, event: Json, *, final: bool, fresh: bool) -> list[Json]:
        return [self._downgrade_one_event(event, final=final)]

    def downgrade_request(self, request: Json) -> Json:
        if self.operation in op.SENDS:
            writers.JSONRPC_03.message(request["message"])
            configuration = request.get("configuration", {})
            request["configuration"] = downgrade_configuration(configuration, "pushNotificationConfig")
        elif self.operation is op.CREATE_WEBHOOK:
            return _downgrade_webhook(request)
        elif self.operation in op.WEBHOOK_OPERATIONS:
            return without_none(id=request.get("taskId", ""), pushNotificationConfigId=request.get("id"))
        return request

    def upgrade_result(self, result: Json) -> Json:
        match self.operation:
            case op.SEND | op.STREAM | op.SUBSCRIBE:
                return readers.JSONRPC.event(result)
            case op.GET | op.CANCEL:
                return readers.JSONRPC.task(result)
            case op.CREATE_WEBHOOK | op.GET_WEBHOOK:
                return readers.wrapped_webhook(result)
        rewrite_each(result, "configs", readers.wrapped_webhook)
        return result

    def _downgrade_one_event(self, event: Json, *, final: bool) -> Json:
        if not self._may_be_fasta2a:
            return writers.JSONRPC_03.event(event, final=final)
        # fasta2a's client calls 0.3's methods but reads only a wrapped result. Other callers pass over that field.
        wrapped = writers.FASTA2A.wrapped_event(deepcopy(event), final=final)
        return writers.JSONRPC_03.event(event, final=final) | wrapped


def upgrade_configuration(configuration: Json) -> Json:
    """Upgrade a send's configuration."""
    blocking = configuration.pop("blocking", None)
    if not isinstance(blocking, bool | None):
        raise RewriteError("must be true or false", "blocking")
    if blocking is False:
        configuration["returnImmediately"] = True
    rename(configuration, "taskPushNotificationConfig", *_WEBHOOK_FIELDS)
    rewrite_object(
        configuration, "taskPushNotificationConfig", lambda config: _with_default_id(readers.webhook(config))
    )
    return configuration


def downgrade_configuration(configuration: Json, webhook_field: str) -> Json:
    """Downgrade a send's configuration. The two bindings of 0.3 have different names for its webhook."""
    configuration.setdefault("acceptedOutputModes", [])  # 0.2 requires this field.
    configuration["blocking"] = not configuration.pop("returnImmediately", False)
    rename(configuration, webhook_field, "taskPushNotificationConfig")
    rewrite_object(configuration, webhook_field, writers.webhook)
    return configuration


def _has_no_kind(message: Any) -> bool:
    """Whether neither a message nor its first part says what kind it is, which is how fasta2a's client writes them."""
    match message:
        case {"parts": [{**part}, *_]}:
            return not ("kind" in message or "kind" in part or "type" in part)
    return False


def _with_default_id(config: Json) -> Json:
    config["id"] = config.get("id") or DEFAULT_WEBHOOK_ID
    return config


def _downgrade_webhook(config: Json) -> Json:
    return {"taskId": config.get("taskId", ""), "pushNotificationConfig": writers.webhook(config)}
