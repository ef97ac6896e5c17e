"""Markdown as safe HTML, for a text that may still be growing.

Parsing all of a stream again for each chunk would take quadratic time. So a text is cut into pieces of a few thousand
characters, and only the last piece is parsed again. A cut depends on nothing but the piece's own first characters, so
a text comes out the same whether it was streamed or loaded whole.

A cut falls between blocks if it can. Within one, such as a long table, the next piece carries on with that block.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

PIECE_CHARACTERS = 8000
_MAX_CHARACTERS = 500_000  # What follows is shown as plain text, since parsing may take seconds for so many.
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Allow only absolute links. A relative one would lead into the console, or to whatever shares its origin."""
        return _LINK.match(url) is not None


def _link(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return _anchor(str(tokens[at].attrs["href"]))


def _image(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Render an image as a link. It is never fetched unasked, since that would tell its host who is looking."""
    source = str(tokens[at].attrs["src"])
    return f"{_anchor(source)}{escape(tokens[at].content or source)}</a>"


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noreferrer">' if url else "<a>"


def _cell(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Open a table's cell. The page allows no `style` attribute, so a class says how to align it."""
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


class _Carry(NamedTuple):
    """What a piece needs in order to go on with the block that the piece before it has cut."""

    opening: str = ""  # These lines open the table or the block of code.
    number: int | None = None  # A numbered list goes on with this number.


class Renderer:
    """Renders one text, again each time that it has changed."""

    def __init__(self) -> None:
        self._text = ""
        self._finished: list[str] = []
        self._start = 0  # The piece that is not finished begins here.
        self._carry = _Carry()

    def pieces_of(self, text: str) -> list[str]:
        """The HTML of each piece. It is quick if the text has only grown since the last call."""
        if not text.startswith(self._text):
            self._start_over()
        self._text = text
        while len(text) - self._start > PIECE_CHARACTERS:
            window = text[self._start : self._start + PIECE_CHARACTERS]
            length, carry = _cut(self._carry, window) if self._is_markdown else (_at_a_break(window), _Carry())
            self._finished.append(self._html_of(window[:length]))
            self._start += length
            self._carry = carry
        return [*self._finished, self._html_of(text[self._start :])]

    @property
    def _is_markdown(self) -> bool:
        return self._start < _MAX_CHARACTERS

    def _start_over(self) -> None:
        self._finished.clear()
        self._start = 0
        self._carry = _Carry()

    def _html_of(self, piece: str) -> str:
        if not self._is_markdown:
            return f'<div class="plain">{escape(piece)}</div>'
        html: str = _parser.renderer.render(_tokens_of(_parser, self._carry, piece), _parser.options, {})
        return html


def plain_pieces(text: str) -> Iterator[str]:
    """A text that is no Markdown, in pieces of the same size."""
    start = 0
    while len(text) - start > PIECE_CHARACTERS:
        length = _at_a_break(text[start : start + PIECE_CHARACTERS])
        yield text[start : start + length]
        start += length
    yield text[start:]


def _tokens_of(parser: MarkdownIt, carry: _Carry, piece: str) -> list[Token]:
    tokens = parser.parse(carry.opening + piece)
    if carry.number is not None and tokens and tokens[0].type == "ordered_list_open":
        tokens[0].attrSet("start", carry.number)  # Its text may number every item 1.
    return tokens


def _cut(carry: _Carry, window: str) -> tuple[int, _Carry]:
    """How much of the window makes a piece, and what the next piece has to go on with."""
    lines = _LINE.findall(carry.opening + window)
    tokens = [token for token in _tokens_of(_block_parser, carry, window) if token.map]

    def length_before_the_last(candidates: list[Token]) -> int:
        if len(candidates) < 2:
            return 0
        return max(0, sum(map(len, lines[: _line_of(candidates[-1])])) - len(carry.opening))

    if length := length_before_the_last([token for token in tokens if token.level == 0]):
        return length, _Carry()
    items = [token for token in tokens if token.level == 1 and token.type == "list_item_open"]
    if length := length_before_the_last(items):
        return length, _Carry(number=int(tokens[0].attrs.get("start", 1)) + len(items) - 1)
    opening = _opening_of_the_last(tokens, lines)
    return _at_a_break(window), _Carry(opening if len(opening) < PIECE_CHARACTERS // 2 else "")


def _opening_of_the_last(tokens: list[Token], lines: list[str]) -> str:
    """The lines that open the table or the block of code that the tokens end in, if they do."""
    if tokens and tokens[0].type == "table_open":
        return "".join(lines[_line_of(tokens[0]) :][:2])
    if not tokens or tokens[-1].type != "fence":
        return ""
    line = lines[_line_of(tokens[-1])]
    indent = len(line) - len(line.lstrip(" "))
    # Four spaces would make it no fence outside its list, so empty items stand in for those that it was in.
    return line if indent < 4 else "- " * (indent // 2) + line[indent - indent % 2 :]


def _line_of(token: Token) -> int:
    assert token.map is not None
    return token.map[0]


def _at_a_break(window: str) -> int:
    """The length of the window up to its last line break or, if it has none, its last space."""
    for separator in "\n", " ":
        if separator in window:
            return window.rindex(separator) + 1
    return len(window)
