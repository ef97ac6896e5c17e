"""1.0 as real peers write it, where that is not as specified but has only one meaning."""

from typing import Any

from .._protocol import protojson
from . import operations as op
from .older import cards, reading
from .older.walk import Json, each, one, rename


def has_older_webhook_shape(operation: op.Operation, params: Any) -> bool:
    """openJiuwen's C++ SDK calls the 1.0 methods with 0.3's parameters."""
    if not isinstance(params, dict):
        return False
    if operation is op.CREATE_WEBHOOK:
        return "pushNotificationConfig" in params
    return "id" in params and "taskId" not in params and "task_id" not in params


def read_request(operation: op.Operation, params: Any) -> Any:
    if operation in op.SENDS and isinstance(params, dict):
        one(params, "configuration", _configuration)
    return protojson.convert(params, operation.request)


def read_result(operation: op.Operation, result: Any) -> Any:
    if operation is op.LIST_WEBHOOKS and isinstance(result, list):
        result = {"configs": result}
    if isinstance(result, dict):
        if operation is op.EXTENDED_CARD:
            result = cards.card_in(result)
        elif operation in op.WEBHOOK_OPERATIONS:
            result = _webhook(result)
            each(result, "configs", _webhook)
        elif (operation is op.SEND or operation.streams) and (field := reading.field_for(result)):
            result = {field: result}
    return protojson.convert(result, operation.response)


def _configuration(configuration: Json) -> Json:
    rename(configuration, "taskPushNotificationConfig", "pushNotificationConfig")
    one(configuration, "taskPushNotificationConfig", reading.webhook)
    return configuration


def _webhook(config: Json) -> Json:
    return reading.task_webhook(config) if isinstance(config.get("pushNotificationConfig"), dict) else config
