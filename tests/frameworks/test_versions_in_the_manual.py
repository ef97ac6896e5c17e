"""This needs no framework, so it runs with the quick tests."""

import re

from support import ROOT


def test_the_manual_names_the_versions_that_are_tested():
    pins = (ROOT / "tests/frameworks/versions.txt").read_text()
    pinned = re.findall(r"^\w+ +([\w-]+)(?:\[.*?\])?==(\S+)", pins, re.MULTILINE)
    named = re.findall(
        r"^\| [^|]+ \| `([\w-]+)` (\S+) \|", (ROOT / "docs/integrations/frameworks.md").read_text(), re.MULTILINE
    )
    assert named == pinned
    assert len(pinned) == len(list(ROOT.glob("tests/frameworks/programs/with_*.py")))
