"""Reading 1.0 as real peers write it, where that is not as specified but has only one possible meaning.

The codecs come here with parsed JSON once their strict decoding has failed.
"""

import contextlib
from typing import Any

from .._protocol import protojson
from .._protocol.card_reading import read_card
from .._protocol.errors import A2AError
from .._protocol.walk import Json, RewriteError, rename, rewrite_each, rewrite_object
from . import operations as op
from .legacy import readers


def has_legacy_webhook_params(operation: op.Operation, params: Any) -> bool:
    """Whether a webhook method of 1.0 was called with the parameters of 0.3, as openJiuwen's C++ SDK does."""
    if operation not in op.WEBHOOK_OPERATIONS or not isinstance(params, dict):
        return False
    if operation is op.CREATE_WEBHOOK:
        return "pushNotificationConfig" in params
    return "id" in params and "taskId" not in params and "task_id" not in params


def read_request(operation: op.Operation, params: Any) -> Any:
    """Convert an operation's parameters to its request type."""
    if operation in op.SENDS and isinstance(params, dict):
        rewrite_object(params, "configuration", _upgrade_configuration)
    return protojson.convert(params, operation.request)


def read_result(operation: op.Operation, result: Any) -> Any:
    """Convert an operation's result, or one event of its stream, to its response type."""
    result = readers.unwrap_result(operation, result)
    if operation is op.LIST_WEBHOOKS and isinstance(result, list):
        result = {"configs": result}
    if not isinstance(result, dict):
        return protojson.convert(result, operation.response)  # This raises the error that says what was expected.
    if operation is op.EXTENDED_CARD:
        card, _ = read_card(result)
        return card
    if operation in op.WEBHOOK_OPERATIONS:
        result = _unwrap_webhook(result)
        rewrite_each(result, "configs", _unwrap_webhook)
    elif _returns_events(operation) and (field := readers.wrapper_field_for(result)):
        result = {field: result}
    try:
        return protojson.convert(result, operation.response)
    except A2AError as error:
        # Servers that are halfway to 1.0 answer its methods with 0.3's names for states, roles and parts.
        with contextlib.suppress(A2AError, RewriteError):
            return protojson.convert(_upgrade_result(operation, result), operation.response)
        raise error from None


def _returns_events(operation: op.Operation) -> bool:
    return operation is op.SEND or operation.streams


def _upgrade_result(operation: op.Operation, result: Json) -> Json:
    if _returns_events(operation):
        return readers.JSONRPC.event(result)
    if operation in (op.GET, op.CANCEL):
        return readers.JSONRPC.task(result)
    rewrite_each(result, "tasks", readers.JSONRPC.task)
    return result


def _upgrade_configuration(configuration: Json) -> Json:
    rename(configuration, "taskPushNotificationConfig", "pushNotificationConfig")
    rewrite_object(configuration, "taskPushNotificationConfig", readers.webhook)
    return configuration


def _unwrap_webhook(config: Json) -> Json:
    if isinstance(config.get("pushNotificationConfig"), dict):
        return readers.wrapped_webhook(config)
    return config
