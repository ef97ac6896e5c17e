"""The four operations on a task's webhooks."""

import re

from msgspec.structs import replace

from ..._protocol import requests as r
from ..._protocol.errors import A2AError, PushNotificationNotSupportedError, TaskNotFoundError, invalid_field, quoted
from ..._protocol.protojson import decode, encode
from ..._stores.base import Store
from ..._stores.records import Webhook
from ..._wire.versions import V01, V03
from ..._wire.webhook import default_webhook_id
from ..call import RequestInfo
from ..checks import owner_of
from ..network import http_url
from ..reading import owned
from ..settings import Settings

# A header's value is printable ASCII, with no space at either end.
_HEADER_VALUE = re.compile(r"([!-~]+( +[!-~]+)*)?")
# An authentication scheme is one token in HTTP's sense, such as Bearer.
_SCHEME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MAX_CONFIG_BYTES = 16 * 1024
_MAX_ID_LENGTH = 256


class Configs:
    """Checks, stores and shows push notification configs. `offered` is whether the card has that capability."""

    def __init__(self, store: Store, settings: Settings, *, offered: bool) -> None:
        self._store = store
        self._settings = settings
        self._offered = offered

    async def create(self, config: r.TaskPushNotificationConfig, call: RequestInfo) -> bytes:
        """CreateTaskPushNotificationConfig: add or replace a config, and return it with its id."""
        await self._check_task(config.task_id, config.tenant, call)
        webhook = self.stored_form(self.checked(config, ""), config.task_id, call.version)
        if not await self._store.put_webhook(webhook):
            await self._check_task(config.task_id, config.tenant, call)  # It may just have expired.
            raise self._limit_error()
        return self._settings.vault.open(webhook.config)

    async def get(self, request: r.GetTaskPushNotificationConfigRequest, call: RequestInfo) -> bytes:
        """GetTaskPushNotificationConfig: return one config."""
        webhooks = await self._webhooks_of(request.task_id, request.tenant, call)
        for webhook in webhooks:
            if webhook.id == request.id:
                return encode(self._unsealed(webhook))
        # A request of 0.1 names no config, and one of 0.3 need not.
        takes_any = call.version == V01 or (call.version == V03 and not request.id)
        if webhooks and takes_any:
            return encode(self._unsealed(webhooks[0]))
        raise TaskNotFoundError(f"Task {request.task_id} has no push notification config {quoted(request.id)}")

    async def page(self, request: r.ListTaskPushNotificationConfigsRequest, call: RequestInfo) -> bytes:
        """ListTaskPushNotificationConfigs: return a page of configs. A page's token is the id of its last one."""
        webhooks = await self._webhooks_of(request.task_id, request.tenant, call)
        rest = [webhook for webhook in webhooks if webhook.id > request.page_token]
        page = rest[: request.page_size or None]
        configs = [self._unsealed(webhook) for webhook in page]
        token = page[-1].id if len(page) < len(rest) else ""
        return encode(r.ListTaskPushNotificationConfigsResponse(configs=configs, next_page_token=token))

    async def delete(self, request: r.DeleteTaskPushNotificationConfigRequest, call: RequestInfo) -> bytes:
        """DeleteTaskPushNotificationConfig. It is no error if there is no such config."""
        await self._check_task(request.task_id, request.tenant, call)
        await self._store.delete_webhook(request.task_id, request.id)
        return b"{}"

    def checked(self, config: r.TaskPushNotificationConfig, path: str) -> r.TaskPushNotificationConfig:
        """Return the config with an id, or raise if it cannot be used. `path` is where it stands in its request."""
        self._check_offered()
        if len(encode(config)) > _MAX_CONFIG_BYTES or len(config.id) > _MAX_ID_LENGTH:
            limits = f"{_MAX_CONFIG_BYTES} bytes, and its id {_MAX_ID_LENGTH} characters"
            raise invalid_field(path.rstrip("."), f"A push notification config may have {limits}")
        self._check_url(config.url, f"{path}url")
        authentication = config.authentication or r.AuthenticationInfo()
        for field, value in ("token", config.token), ("authentication.credentials", authentication.credentials):
            if not _HEADER_VALUE.fullmatch(value):
                raise invalid_field(path + field, "goes into a header, so it must be printable ASCII")
        if authentication.credentials and not _SCHEME.fullmatch(authentication.scheme):
            raise invalid_field(f"{path}authentication.scheme", "must be one word, such as Bearer")
        return replace(config, id=config.id or default_webhook_id(config))

    def stored_form(self, config: r.TaskPushNotificationConfig, task_id: str, version: str) -> Webhook:
        """The config as a store keeps it. All of it is sealed, since a URL can be as secret as a token."""
        sealed = self._settings.vault.seal(encode(replace(config, task_id=task_id)))
        return Webhook(task_id, config.id, sealed, version)

    async def check_room(self, webhook: Webhook) -> None:
        """Raise if the task has no room for the webhook. The store keeps the limit, so this only explains a refusal."""
        others = [each for each in await self._store.webhooks(webhook.task_id) if each.id != webhook.id]
        if len(others) >= self._settings.max_webhooks_per_task:
            raise self._limit_error()

    def _unsealed(self, webhook: Webhook) -> r.TaskPushNotificationConfig:
        """The config of a stored webhook.

        Its task's id is set anew: a retry has the configs of the task before it, which were sealed with that one's id.
        """
        config = decode(self._settings.vault.open(webhook.config), r.TaskPushNotificationConfig)
        return replace(config, task_id=webhook.task_id)

    def _limit_error(self) -> A2AError:
        limit = self._settings.max_webhooks_per_task
        return invalid_field("", f"A task may have {limit} push notification configs (max_webhooks_per_task)")

    def _check_offered(self) -> None:
        if not self._offered:
            raise PushNotificationNotSupportedError

    def _check_url(self, text: str, field: str) -> None:
        """Refuse a URL that can be seen to be unusable without DNS. A name is checked again at each connection."""
        url = http_url(text)
        if url is None:
            raise invalid_field(field, "must be an http or https URL")
        if url.userinfo:
            raise invalid_field(field, "must not hold credentials; put them in authentication")
        port = url.port or (443 if url.scheme == "https" else 80)
        if self._settings.webhook_targets.plainly_refuses(url.raw_host.decode(), port):
            raise invalid_field(field, f"{quoted(url.host)} is private, and not in the server's allow_webhooks_to")

    async def _webhooks_of(self, task_id: str, tenant: str, call: RequestInfo) -> list[Webhook]:
        await self._check_task(task_id, tenant, call)
        return await self._store.webhooks(task_id)

    async def _check_task(self, task_id: str, tenant: str, call: RequestInfo) -> None:
        """Raise unless the agent offers webhooks and the caller may see this task."""
        self._check_offered()
        if not task_id:
            raise invalid_field("taskId", "is required")
        owned(await self._store.head(task_id), task_id, owner_of(call, tenant))
