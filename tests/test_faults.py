"""The short version of `scripts/faults`."""

import pytest
from faults.runs import FAULTS, under_faults


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_no_rule_is_broken_under_each_kind_of_fault(store):
    counts, violations = await under_faults(store, seed=1, faults=8, tasks=100)
    assert violations == []
    assert counts["faults"].keys() == set(FAULTS)
    assert min(counts["tasks"]["completed"], counts["streams"], counts["webhook posts"]) > 0
