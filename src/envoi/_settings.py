"""Reading the settings that take one string or several."""

from typing import Any


def as_list(given: Any) -> list[Any]:
    """Return a setting's values. A lone string is one value, and not a sequence of letters. None is no value."""
    return [given] if isinstance(given, str) else list(given or ())
