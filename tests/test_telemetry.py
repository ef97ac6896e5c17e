"""In a process of its own, since OpenTelemetry's set-up is global."""

import json
import sys

from processes import run
from sdks import PEERS


def test_one_trace_of_a_few_spans_crosses_two_agents_and_the_metrics_tell_the_load(tmp_path):
    done = run(sys.executable, PEERS / "traced.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    calling, serving = "CLIENT a2a SendStreamingMessage", "SERVER a2a SendStreamingMessage"
    assert (seen["traces"], sorted(seen["edges"])) == (
        1,
        [
            [calling, serving],
            [calling, serving],
            ["INTERNAL root", calling],
            ["INTERNAL turn front", calling],
            ["INTERNAL turn last", "INTERNAL own work"],
            [serving, "INTERNAL turn front"],
            [serving, "INTERNAL turn last"],
        ],
    )
    metrics, agent = seen["metrics"], {"a2a.agent": "last"}
    for gauge in "envoi.turns.running", "envoi.turns.waiting", "envoi.webhooks.backlog":
        assert metrics[gauge] == [[agent, 1]]
    assert metrics["envoi.recoveries"] == [[agent | {"envoi.cause": "stop"}, 1]]
    requests = {
        (each["a2a.operation"], each.get("error.type")): count
        for each, count in metrics["envoi.request.duration"]
        if "a2a.operation" in each
    }
    assert (requests["SendMessage", None], requests["GetTask", "TASK_NOT_FOUND"]) == (3, 1)


def test_any_propagator_carries_the_trace_and_the_baggage_and_spans_follow_the_conventions():
    done = run(sys.executable, PEERS / "propagated.py")
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert (seen["texts"], seen["traces"]) == (["tea", "tea"], 1)
    assert {name for name, is_ok, _ in seen["spans"] if not is_ok} == {"CLIENT a2a GetTask"}
    attributes = {name: each for name, _, each in seen["spans"]}
    assert attributes["SERVER a2a GetTask"]["error.type"] == "TASK_NOT_FOUND"
    assert attributes["CLIENT a2a SendMessage"]["server.address"] == "127.0.0.1"
    assert attributes["INTERNAL turn echo"]["gen_ai.agent.name"] == "echo"


def test_steps_and_child_calls_are_spans_once_and_names_cannot_flood_the_metrics():
    done = run(sys.executable, PEERS / "stepping.py")
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert [span for span in seen["spans"] if not (span[0].startswith("a2a") or span[1] == "a2a GetAgentCard")] == [
        ["step load", "own work", True],
        ["turn parent", "step load", True],
        ["stream words", "own work", True],
        ["turn parent", "stream words", True],
        ["call child", "a2a SendStreamingMessage", True],
        ["turn parent", "call child", True],
        ["turn parent", "step pay", False],
    ]
    assert "secret" not in "".join(seen["text"])
    assert (len(seen["steps"]), seen["steps"]["load"], seen["steps"]["other"], seen["ended"]) == (201, 1, 103, 4)
