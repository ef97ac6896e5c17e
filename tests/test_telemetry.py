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
