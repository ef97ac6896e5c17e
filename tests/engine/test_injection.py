"""Short forms of `scripts/faults inject`."""

import pytest
from injection.runs import run_all
from injection.scenarios import SCENARIOS

QUICK = "send", "cancel", "steps"


@pytest.mark.parametrize(
    "scenario", [pytest.param(each, marks=() if each in QUICK else pytest.mark.measured) for each in SCENARIOS]
)
@pytest.mark.parametrize(("store", "every"), [("sqlite", 61), ("own", 7)])
def test_a_few_faults_break_no_rule(store, every, scenario):
    runs, violations = run_all(store, scenario, seed=1, every=every)
    assert (runs > 1, violations) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(("store", "every"), [("sqlite", 9), ("own", 1)])
def test_many_more_break_none(store, every, scenario):
    runs, violations = run_all(store, scenario, seed=2, every=every)
    assert (runs > 15, violations) == (True, [])
