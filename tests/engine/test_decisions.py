"""The parts of the engine that have no I/O, tested directly."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

# None of these has a public name.
from envoi._engine import fairness
from envoi._engine.phases import TRANSITIONS, Effect, Event, Phase, diagram
from envoi._engine.probation import Probation
from envoi._engine.recovery import Action, Plan
from envoi._stores.sql.leases import Leases

LIVING = [phase for phase in Phase if phase is not Phase.DONE]
MB = 1024 * 1024


def test_every_pair_has_an_entry_and_every_name_is_used():
    assert {phase: set(row) for phase, row in TRANSITIONS.items()} == {phase: set(Event) for phase in Phase}
    transitions = [(phase, event, each) for phase, row in TRANSITIONS.items() for event, each in row.items()]
    acting = [(event, each) for phase, event, each in transitions if each != (phase, ())]
    assert {event for event, _ in acting} == set(Event)
    assert {effect for _, each in acting for effect in each.effects} == set(Effect)
    assert {each.phase for _, each in acting} == set(Phase) - {Phase.NEW}


@pytest.mark.parametrize("phase", [Phase.STARTING, Phase.RUNNING, Phase.ENDING, Phase.CLEANING, Phase.RELEASING])
def test_a_phase_that_writes_is_left_when_its_write_never_will_pass(phase):
    assert phase not in [TRANSITIONS[phase][event].phase for event in (Event.CONFLICT, Event.UNWRITABLE)]


@pytest.mark.parametrize("phase", [Phase.LOADING, Phase.CHECKING, Phase.CLEANING])
def test_a_phase_with_a_step_is_left_when_the_step_breaks(phase):
    assert TRANSITIONS[phase][Event.DAMAGED].phase is not phase


@given(st.lists(st.sampled_from(Event), max_size=40))
def test_whatever_happens_a_turn_runs_once_at_most_and_gives_everything_back(events):
    phase, effects = Phase.NEW, []
    for event in [*events, Event.DROP]:
        was_running = phase is Phase.RUNNING
        phase, done = TRANSITIONS[phase][event]
        effects += done
        if was_running and phase not in (Phase.RUNNING, Phase.CHECKING) and event not in (Event.FINISH, Event.REPLY):
            assert Effect.INTERRUPT in done
    assert (phase, effects[-1], effects.count(Effect.RETIRE)) == (Phase.DONE, Effect.RETIRE, 1)
    assert {Effect.VACATE, Effect.CLOSE_LOG} <= set(effects)
    assert effects.count(Effect.START_TIMER) <= effects.count(Effect.LAUNCH)


def test_the_manual_has_the_diagram_of_this_table():
    assert f"```mermaid\n{diagram()}\n```" in (ROOT / "docs/explanation/architecture.md").read_text()


@given(st.lists(st.sampled_from("abcde"), max_size=200), st.integers(5, 30))
def test_no_flood_shuts_out_a_newcomer_or_passes_twice_the_limit(arrivals, limit):
    used = Counter()
    for caller in ["a"] * 2 * limit + arrivals:
        if fairness.has_room(used, caller, limit):
            used[caller] += 1
        else:
            assert used.total() >= limit
            assert used[caller] or used.total() == 2 * limit
    assert used["a"] == limit
    assert used.total() <= 2 * limit


def test_queues_are_served_in_turn():
    assert fairness.in_turn([["a1", "a2", "a3"], [], ["c1"]]) == ["a1", "c1", "a2", "a3"]


def test_large_tasks_are_taken_up_a_few_at_a_time_and_small_ones_at_once():
    probation, plan = Probation(), Plan(Action.RERUN)
    assert [probation.admits(name, plan, 30 * MB, at) for at, name in enumerate("abcdef")] == [True] * 2 + [False] * 4
    assert probation.admits("small", plan, 100, 9)
    probation.leave("a")
    probation.leave("d")
    assert (probation.due(), probation.admits("c", plan, 30 * MB, 2)) == (["c"], True)
    probation.tick()
    assert probation.due() == ["e", "f"]
    probation.tick()
    assert probation.admits("huge", plan, 900 * MB, 0)


def test_suspects_run_alone_at_first_and_the_likeliest_cause_spends_its_last_chance_first():
    probation = Probation()
    for at, name in enumerate(["old", "new", "spare 1", "spare 2"]):
        assert not probation.admits(name, Plan(Action.RERUN, True, "spare" not in name), 100, at)
    assert (probation.due(), probation.due()) == (["spare 1"], [])
    probation.leave("spare 1")
    assert probation.due() == ["spare 2"]
    probation.tick()
    assert probation.due() == ["new"]


def test_a_lease_is_judged_by_the_steady_clock_too():
    leases, hour = Leases(), 3600 * 10**6
    stored = {"set back/10": hour, "lapsed/10": -1, "of format 1": hour, "left/10": None}
    assert leases.lapsed(stored, 0, now=0) == ["lapsed/10", "left/10"]
    assert leases.lapsed(stored, 0, now=11) == ["set back/10", "lapsed/10", "left/10"]
    assert [leases.is_dead("lapsed/10", 11, present=each) for each in (False, True)] == [True, False]
    assert (leases.is_dead("lapsed/10", 51, present=True), leases.is_dead("left/10", 0, present=True)) == (True, True)
    assert leases.lapsed({"set back/10": hour + 1}, 0, now=60) == []
    leases.forget()
    assert leases.lapsed({"set back/10": hour + 1}, 0, now=99) == []
