"""What a request may be, on every binding. `Server` documents these and holds their defaults."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_body_bytes: int
    max_json_depth: int
    request_timeout: float
