"""The injection must be able to fail."""

import sys

import pytest
from processes import run
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("safeguard", "store", "scenario", "rule"),
    [
        ("strays", "sqlite", "send", "stuck"),
        ("deadline", "own", "send", "got no answer"),
        ("records", "sqlite", "steps", "a recorded step ran twice"),
    ],
)
def test_without_a_safeguard_a_rule_is_broken(safeguard, store, scenario, rule):
    options = f"--without={safeguard}", f"--store={store}", f"--scenario={scenario}", f"--until={rule}"
    done = run(sys.executable, "-m", "injection", *options, cwd=ROOT / "tests", timeout=380)
    assert (done.returncode, rule in done.stdout) == (1, True), done.stdout + done.stderr
