"""Keeping credentials out of what the page shows of the traffic, even where an agent repeats them."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from .._engine.call import looks_secret

MASK = "***"
_PREFIX_LENGTH = 8  # So many characters of a secret are masked even if the rest was cut off.
_CHALLENGES = "www-authenticate", "proxy-authenticate"


class Masker:
    """Masks the secrets of one call, in each spelling that they may come back in."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {spelling for secret in secrets if secret for spelling in _spellings_of(secret)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        """The text with a mask in place of each secret."""
        long = [each for each in self._spellings if len(each) >= _PREFIX_LENGTH]
        for start in dict.fromkeys(each[:_PREFIX_LENGTH] for each in long):
            endings = [each.removeprefix(start) for each in long if each.startswith(start)]
            before, *afters = text.split(start)
            text = MASK.join([before, *(_without_any_of(endings, after) for after in afters)])
        for short in self._spellings[len(long) :]:  # Masking one inside words would garble the text, and give it away.
            text = re.sub(rf"(?<![^\W_]){re.escape(short)}(?![^\W_])", MASK, text)
        return text

    def value(self, name: str, value: str) -> str:
        """The masked value of a header or a query's parameter. One whose name looks secret is always masked."""
        masked = self.text(value)
        if masked == value and looks_secret(name.lower()) and name.lower() not in _CHALLENGES:
            return MASK
        return masked


def _spellings_of(secret: str) -> list[str]:
    in_json = json.dumps(secret)[1:-1]
    encoded = base64.b64encode(secret.encode()).decode()
    escaped = in_json, in_json.replace("/", "\\/"), repr(secret)[1:-1], quote(secret, safe=""), quote_plus(secret)
    return [secret, encoded, *escaped]


def _without_any_of(endings: list[str], text: str) -> str:
    """The text that follows the start of a secret, less as much of it as matches the secret's rest."""
    return text[max(_length_in_common(ending, text) for ending in endings) :]


def _length_in_common(one: str, other: str) -> int:
    """How many characters two texts begin with alike."""
    for index, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine != theirs:
            return index
    return min(len(one), len(other))
