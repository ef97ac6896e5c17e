"""A2A 0.3 over HTTP+JSON: the paths of 1.0 below /v1, with bodies of their own."""

from typing import Any

from ..._protocol.walk import Json, rename, rewrite_each, rewrite_object
from .. import operations as op
from . import jsonrpc_03, readers, writers
from .dialect import Dialect

PREFIX = "/v1"
CARD_PATH = "/v1/card"


class Rest03(Dialect):
    def upgrade_request(self, params: Json) -> Json:
        if self.operation in op.SENDS:
            rename(params, "message", "request")
            rewrite_object(params, "message", readers.REST_03.message)
            rewrite_object(params, "configuration", _upgrade_configuration)
        elif self.operation is op.CREATE_WEBHOOK:
            # The specification's text posts the whole request, and its proto file only the request's config.
            wrapper = params["config"] if isinstance(params.get("config"), dict) else params
            config = _upgrade_webhook(wrapper)
            given_id = config.get("id") or params.get("configId") or params.get("config_id")
            return config | {"id": given_id or jsonrpc_03.DEFAULT_WEBHOOK_ID, "taskId": params["taskId"]}
        return params

    def downgrade_result(self, result: Json) -> Any:
        match self.operation:
            case op.SEND:
                return writers.REST_03.wrapped_event(result, final=True)
            case op.GET | op.CANCEL:
                return writers.REST_03.task(result)
            case op.CREATE_WEBHOOK | op.GET_WEBHOOK:
                return _downgrade_webhook(result)
        rewrite_each(result, "configs", _downgrade_webhook)
        return result

    def downgrade_event(self, event: Json, *, final: bool, fresh: bool) -> list[Json]:
        return [writers.REST_03.wrapped_event(event, final=final)]

    def downgrade_request(self, request: Json) -> Json:
        if self.operation in op.SENDS:
            writers.REST_03.message(request["message"])
            configuration = request.get("configuration", {})
            request["configuration"] = jsonrpc_03.downgrade_configuration(configuration, "pushNotification")
        elif self.operation is op.CREATE_WEBHOOK:
            parent = f"tasks/{request['taskId']}"
            return {"parent": parent, "configId": request["id"], "config": _downgrade_webhook(request)}
        return request

    def upgrade_result(self, result: Json) -> Json:
        match self.operation:
            case op.SEND | op.STREAM | op.SUBSCRIBE:
                return readers.REST_03.event(result)
            case op.GET | op.CANCEL:
                return readers.REST_03.task(result)
            case op.CREATE_WEBHOOK | op.GET_WEBHOOK:
                return _upgrade_webhook(result)
        rewrite_each(result, "configs", _upgrade_webhook)
        return result


def _upgrade_configuration(configuration: Json) -> Json:
    if configuration.get("blocking") is None:
        configuration["blocking"] = False  # ProtoJSON leaves out a field that is false.
    return jsonrpc_03.upgrade_configuration(configuration)


def _upgrade_webhook(wrapper: Json) -> Json:
    """Here a config's ids are in its resource name: `tasks/{taskId}/pushNotificationConfigs/{id}`."""
    config = readers.wrapped_webhook(wrapper)
    task_name, _, config_id = str(wrapper.get("name") or "").partition("/pushNotificationConfigs/")
    return config | {"taskId": task_name.removeprefix("tasks/"), "id": config.get("id") or config_id}


def _downgrade_webhook(config: Json) -> Json:
    name = f"tasks/{config['taskId']}/pushNotificationConfigs/{config['id']}"
    return {"name": name, "pushNotificationConfig": writers.webhook(config)}
