"""Markdown in pieces, which needs no I/O."""

import html.parser
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envoi._console import markdown
from envoi._console.markdown import Renderer, plain_pieces

SAFE_TAGS = re.compile("a|blockquote|br|code|em|h[1-6r]|li|ol|p|pre|s|strong|table|tbody|thead|t[dhr]|ul")
SNIPPETS = [
    *("# ", "- ", "1. ", "> ", "```", "```js\n", "|a|b|\n|:-|-:|\n", "|", "**", "`", "\n", "\r\n", "\n\n", " ", "word"),
    *("<script>", "<img src=x onerror=y>", "&#106;", '"', "[a](", "![b](", "javascript:x", "https://h/", "/x", ")"),
    *("<https://h/>", "<javascript:x>", "[r]: https://h/\n", "data:image/png;base64,AA"),
]
texts = st.lists(st.sampled_from(SNIPPETS), max_size=60).map("".join)


def rendered(text):
    return Renderer().pieces_of(text)


class Tags(html.parser.HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert SAFE_TAGS.fullmatch(tag)
        assert dict(attributes).keys() <= {"href", "title", "target", "rel", "class", "start"}
        assert re.match("https?://|mailto:", dict(attributes).get("href", "https://"))


@given(texts)
def test_no_text_makes_an_image_a_script_or_a_link_into_the_console(text):
    Tags().feed("".join(rendered(text)))


@settings(max_examples=40)
@given(st.lists(texts, max_size=6), texts)
def test_a_text_is_the_same_whether_it_was_streamed_rolled_back_or_loaded_whole(chunks, other):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(markdown, "PIECE_CHARACTERS", 50)
        streamed, text = Renderer(), ""
        for chunk in chunks:
            text += chunk
            assert streamed.pieces_of(text) == rendered(text)
        assert streamed.pieces_of(other) == rendered(other)
        assert "".join(plain_pieces(text)) == text


@pytest.mark.parametrize(
    ("opening", "line", "item"),
    [
        ("", "w{} ", r"w(\d+)"),
        ("# Title\n", "w{}\n\n", r"<p>w(\d+)</p>"),
        ("", "- w{}\n", r"<li>w(\d+)</li>"),
        ("Before\r\n\r\n| a |\r\n|---|\r\n", "| w{} |\r\n", r"<td>w(\d+)</td>"),
        ("```py\n", "# w{}\n", r"# w(\d+)\n"),
    ],
    ids=["words", "paragraphs", "list", "table", "code"],
)
def test_a_block_that_is_longer_than_a_piece_keeps_its_kind_and_all_its_content(opening, line, item):
    pieces = rendered(opening + "".join(map(line.format, range(3000))))
    assert len(pieces) > 1
    assert re.findall(item, "".join(pieces)) == list(map(str, range(3000)))


def test_a_numbered_list_goes_on_counting_in_the_next_piece():
    _, *later = rendered("".join(f"1. w{number}\n" for number in range(1, 3000)))
    assert [bool(re.match(r'<ol start="(\d+)">\n<li>w\1<', piece)) for piece in later] == [True] * 3


@pytest.mark.parametrize(("before", "indent"), [("1. step\n", "   "), ("- a\n  1. b\n", "     "), ("", "> ")])
def test_long_code_within_another_block_stays_code_and_ends_where_it_should(before, indent):
    lines = ["```", *(f"# w{number}" for number in range(3000)), "```"]
    html = "".join(rendered(before + "".join(f"{indent}{line}\n" for line in lines) + "\n**after**"))
    assert re.findall(r"# w(\d+)\n", html) == list(map(str, range(3000)))
    assert html.endswith("<p><strong>after</strong></p>\n")


def test_what_is_beyond_the_limit_stays_text(monkeypatch):
    monkeypatch.setattr(markdown, "_MAX_CHARACTERS", 10)
    first, *_, last = rendered("**a** <b>\n\n" * 1000)
    assert "<strong>a</strong>" in first
    assert "**a** &lt;b&gt;" in last
