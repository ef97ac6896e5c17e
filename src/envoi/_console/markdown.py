"""Markdown as safe HTML, for a text that may still be growing.

Parsing all of a stream again for each chunk would take quadratic time. So a text is cut into pieces of a few thousand
characters, and only the last piece is parsed again. A cut depends on nothing but the piece's own first characters, so
a text comes out the same whether it was streamed or loaded whole.

A cut falls between blocks if it can. Within one, such as a long table, the next piece repeats the block's opening.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

PIECE_CHARACTERS = 8000
_MOST_CHARACTERS = 500_000  # What follows is shown as plain text, since parsing may take seconds for so many.
_OPENING_LINES = {"fence": 1, "table_open": 2}
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A relative link would lead into the console, or to whatever shares its origin."""
        return _LINK.match(url) is not None


def _link(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return _anchor(str(tokens[at].attrs["href"]))


def _image(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """It is never fetched unasked: that would tell its host who is looking."""
    source = str(tokens[at].attrs["src"])
    return f"{_anchor(source)}{escape(tokens[at].content or source)}</a>"


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noreferrer">' if url else "<a>"


def _cell(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """The page allows no `style` attribute, so a class says how to align."""
    alignment = str(tokens[at].attrs.get("style", "")).removeprefix("text-align:")
    return f'<{tokens[at].tag} class="{alignment}">' if alignment else f"<{tokens[at].tag}>"


def _new_parser() -> MarkdownIt:
    # The definition of a reference may be in another piece than its use, so both stay text.
    parser = _Parser("js-default", {"html": False, "breaks": True}).disable("reference")
    for name, rule in ("link_open", _link), ("image", _image), ("th_open", _cell), ("td_open", _cell):
        parser.add_render_rule(name, rule)
    return parser


_parser = _new_parser()
_block_parser = _new_parser().disable("inline")


class Renderer:
    """For one text."""

    def __init__(self) -> None:
        self._text = ""
        self._finished: list[str] = []
        self._start = 0  # Of the piece that is not finished.
        self._opening = ""  # Of the block that this piece goes on with.

    def pieces_of(self, text: str) -> list[str]:
        """The HTML of each piece. It is quick if the text has only grown since the last call."""
        if not text.startswith(self._text):
            self._start_over()
        self._text = text
        while len(text) - self._start > PIECE_CHARACTERS:
            window = text[self._start : self._start + PIECE_CHARACTERS]
            length, opening = _cut(self._opening, window) if self._is_markdown else (_at_a_break(window), "")
            self._finished.append(self._html_of(window[:length]))
            self._start += length
            self._opening = opening
        return [*self._finished, self._html_of(text[self._start :])]

    @property
    def _is_markdown(self) -> bool:
        return self._start < _MOST_CHARACTERS

    def _start_over(self) -> None:
        self._finished.clear()
        self._start = 0
        self._opening = ""

    def _html_of(self, piece: str) -> str:
        if not self._is_markdown:
            return f'<div class="plain">{escape(piece)}</div>'
        html: str = _parser.render(self._opening + piece)
        return html


def plain_pieces(text: str) -> Iterator[str]:
    """A text that is no Markdown, in pieces of the same size."""
    start = 0
    while len(text) - start > PIECE_CHARACTERS:
        length = _at_a_break(text[start : start + PIECE_CHARACTERS])
        yield text[start : start + length]
        start += length
    yield text[start:]


def _cut(opening: str, window: str) -> tuple[int, str]:
    """How much of the window makes a piece, and the opening that the next piece has to repeat."""
    lines = _LINE.findall(opening + window)
    tokens = [token for token in _block_parser.parse(opening + window) if token.map]
    blocks = [token for token in tokens if token.level == 0]
    items = [token for token in tokens if token.level == 1 and token.type == "list_item_open"]
    for candidates in blocks, items:
        if len(candidates) > 1 and (last := candidates[-1].map):
            length = sum(map(len, lines[: last[0]])) - len(opening)
            if length > 0:
                return length, ""
    if blocks and (place := blocks[0].map):
        opening = "".join(lines[place[0] : place[0] + _OPENING_LINES.get(blocks[0].type, 0)])
    return _at_a_break(window), opening if len(opening) < PIECE_CHARACTERS // 2 else ""


def _at_a_break(window: str) -> int:
    """After its last line break or, if it has none, its last space."""
    return window.rfind("\n") + 1 or window.rfind(" ") + 1 or len(window)
