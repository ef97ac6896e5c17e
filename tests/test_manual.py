"""The manual's examples run as they are written, and its links lead somewhere. scripts/docs checks the site."""

import importlib
import json
import re
import sys
import tomllib

import pytest
from manual import PAGES, blocks_in
from processes import run
from support import ROOT
from test_frozen import MODULES

# The tutorial's files build on each other, so test_tutorial.py runs those.
SOURCES = [*(page for page in PAGES if page.parent.name != "tutorial"), *sorted(ROOT.glob("src/envoi/**/*.py"))]
EXAMPLES = [
    pytest.param(block, id=f"{path.relative_to(ROOT)}-{number}", marks=() if path.parent == ROOT else pytest.mark.slow)
    for path in SOURCES
    for number, block in enumerate(blocks_in(path), 1)
    if block.language == "python"
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs_by_itself_and_prints_what_it_says(example, tmp_path):
    (tmp_path / "example.py").write_text(example.text)
    result = run(sys.executable, "example.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == re.findall(r"# prints: (.*)", example.text)
    assert "Warning" not in result.stderr


def test_no_code_escapes_the_checks_under_another_label():
    blocks = [block for page in PAGES for block in blocks_in(page)]
    assert {block.language for block in blocks} == {"json", "mermaid", "python", "sh", "text"}
    assert all(json.loads(block.text) for block in blocks if block.language == "json")


def test_every_extra_that_is_named_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    text = "".join(page.read_text() for page in PAGES)
    named = {*re.findall(r"envoi\[([\w-]+)\]", text), *re.findall(r"`([\w-]+)`\s+extra\b", text)}
    assert named == extras.keys()


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_site_has_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(ROOT / "docs" / name for name in listed) == sorted(ROOT.glob("docs/**/*.md"))


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/api/*.md"))
    public = {f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__}
    assert public - set(re.findall(r"(?m)^::: (\S+)", text)) == {"envoi.admin", "envoi.auth"}  # These are modules.
