"""Reading the manual's pages as a user sees them: as text with fenced blocks."""

import re
import textwrap
from typing import NamedTuple

from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("docs/**/*.md")])


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        """The name that a Python block gives itself in its first line, if it does."""
        named = re.match(r"# (\w+\.py)\n", self.text)
        return named and named[1]


def blocks_in(path):
    """Return the fenced blocks of a page, or of a module's docstrings."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", path.read_text(), re.DOTALL | re.MULTILINE)
    return [Block(language, textwrap.dedent(text)) for _, language, text in found]
