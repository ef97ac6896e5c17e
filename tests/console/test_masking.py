"""Masking, which needs no I/O."""

import base64
import json
from urllib.parse import quote

import pytest

from envoi._console.masking import Masker

SECRET = 'k/ü"y+0123456789abcdef'


@pytest.mark.parametrize(
    "spelling",
    [SECRET, SECRET[:12], json.dumps(SECRET)[1:-1], quote(SECRET, safe=""), base64.b64encode(SECRET.encode()).decode()],
)
def test_a_secret_is_masked_however_it_is_escaped_or_cut(spelling):
    assert Masker([SECRET, ""]).text(f"<{spelling}> <{spelling}>") == "<***> <***>"


def test_a_secret_that_begins_like_another_is_masked_whole():
    assert Masker(["abc", "abcdefgh-one", "abcdefgh-two"]).text("abcdefgh-two, abcdefgh-one, abc") == "***, ***, ***"


def test_a_header_that_looks_secret_is_masked_but_a_challenge_is_not():
    masker = Masker([])
    assert [masker.value(name, "x") for name in ("Set-Cookie", "WWW-Authenticate", "Accept")] == ["***", "x", "x"]


def test_a_short_secret_is_masked_only_as_a_word():
    assert Masker(["e"]).text("The key 'e' is refused") == "The key '***' is refused"
