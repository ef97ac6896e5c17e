"""The engine's settings. `Server` documents them and holds their defaults."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

from .._auth.schemes import Scheme
from .._auth.vault import Vault
from .._files.blobs import Blobs, ObjectStore, blobs_for
from .._protocol.ids_and_times import new_id
from .._protocol.security import SecurityScheme
from .targets import AddressPolicy

ROLES = ("both", "requests", "turns")
SchemesFor = Callable[[str, SecurityScheme | None], Sequence[Scheme]]  # See `Guard.schemes_for`.


@dataclass(frozen=True, slots=True, kw_only=True)
class FileSettings:
    """The settings for large files. A server shares them, and so its files, with the agents that its handlers call."""

    blobs: Blobs | None = None
    is_made_on_demand: bool = False  # Nobody has asked for this place, so it is not made before the first file.
    namespace: str  # That of the agent which is served, even for a child.
    targets: AddressPolicy  # From `allow_files_from`.
    max_file_bytes: int
    max_unused_upload_bytes: int
    keep_uploads: float
    file_url_lifetime: float
    server_id: str = field(default_factory=new_id)  # It marks the files of tasks that are only in this server's memory.

    def __post_init__(self) -> None:
        check_positive(**_numbers_of(self))

    def kept_in(self, place: str | os.PathLike[str] | ObjectStore | None) -> Self:
        """A copy whose files are kept in the place that the `files` setting names."""
        return replace(self, blobs=None if place is None else blobs_for(place, self.max_file_bytes))


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The settings of one engine. A value that makes no sense raises ValueError. Durations are in seconds."""

    namespace: str
    role: str
    max_json_depth: int
    max_output_bytes: int
    max_running_turns: int
    max_waiting_turns: int
    max_tasks_in_memory: int
    keep_finished: float | None
    keep_waiting: float | None
    turn_timeout: float | None
    cleanup_timeout: float
    grace_period: float
    lease: float
    dedupe_messages: bool
    continue_finished: bool
    max_parts: int
    max_open_streams: int
    request_timeout: float
    pass_token: bool
    vault: Vault  # It seals tokens and webhook configs before they are stored.
    secret_headers: frozenset[str]  # The names of headers with credentials, besides those that look secret.
    schemes_for: SchemesFor | None  # It is None for a child, whose caller its parent has authenticated.
    webhook_targets: AddressPolicy  # From `allow_webhooks_to`.
    webhook_timeout: float
    webhook_retry_period: float
    max_webhooks_per_task: int
    files: FileSettings
    # Only `envoi.testing` changes these three.
    step_backoff: float = 0.1  # The pause before a step's second try.
    short_wait: float = 0.1  # A wait that is this short is not worth a replay.
    polls_children: bool = True  # Otherwise a parent is woken whenever a child in this process has changed.

    def __post_init__(self) -> None:
        if self.role == "requests" and not self.max_waiting_turns:
            raise ValueError('With role="requests" every turn waits, so max_waiting_turns cannot be 0')
        if self.role not in ROLES:
            raise ValueError(f"role must be one of {', '.join(map(repr, ROLES))}, not {self.role!r}")
        numbers = _numbers_of(self)
        for may_be_zero in "max_waiting_turns", "grace_period", "step_backoff", "short_wait":
            if numbers[may_be_zero] == 0:
                del numbers[may_be_zero]
        for may_be_none in "keep_finished", "keep_waiting", "turn_timeout":
            if numbers[may_be_none] is None:
                del numbers[may_be_none]
        check_positive(**numbers)


def check_positive(**settings: object) -> None:
    """Raise ValueError, naming the setting, unless each is a positive and finite number."""
    for name, value in settings.items():
        if not isinstance(value, int | float) or not 0 < value < 1e12:
            raise ValueError(f"{name} must be a positive, finite number, not {value!r}")


def _numbers_of(settings: FileSettings | Settings) -> dict[str, object]:
    """The values of the fields that are declared as numbers, by name."""
    names = [each.name for each in fields(settings) if each.type in (int, float, float | None)]
    return {name: getattr(settings, name) for name in names}
