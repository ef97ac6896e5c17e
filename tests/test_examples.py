"""Each example, run as its docstring says."""

import ast
import asyncio
import json
import os
import runpy
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
from peer import Answer
from processes import ENVOI, Process, run, running
from support import ROOT, collect, shown

import envoi
from envoi import TaskState

EXAMPLES = ROOT / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "printed"),
    [
        ("hello", "hello", "Hello, world!"),
        ("hello", "greeter", "Hello, world!"),
        ("streaming", "countdown", "3 2 1 lift-off"),
        ("streaming", "counter", "3 2 1 lift-off"),
    ],
)
def test_a_server_and_its_client(name, agent, printed, tmp_path):
    with running(*ENVOI, "serve", f"{EXAMPLES / name}.py:{agent}", "--port", 0, cwd=tmp_path) as server:
        assert run(sys.executable, EXAMPLES / f"{name}.py", server.url).stdout == printed + "\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("files", "Saved sizes.svg"),
        ("own_store", "Noted: buy milk"),
        ("webhooks", "Your bread is ready"),
        ("orchestrator", "6 words; the longest is 'politely'"),
    ],
)
def test_a_program(name, printed, tmp_path):
    result = run(sys.executable, EXAMPLES / f"{name}.py", ROOT / "LICENSE", cwd=tmp_path)
    assert (result.stdout, result.stderr) == (printed + "\n", "")


async def test_an_agent_with_everything_is_short_and_works_inside_fastapi(tmp_path, receiver):
    for name, most in ("mounted", 25), ("mounted_client", 10):
        source = (EXAMPLES / f"{name}.py").read_text()
        assert sum(map(bool, source.splitlines()[ast.parse(source).body[0].end_lineno :])) <= most
    (tmp_path / "notes.txt").write_text("an agent\na pear\nété agent\n", encoding="utf-8-sig", newline="\r\n")
    options = {"cwd": tmp_path, "env": os.environ | {"TOKEN": "s3cret"}}
    server = Process([sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "mounted:app", "--port", 0], **options)
    try:
        url = (await server.says(r"running on (\S+)"))[1] + "/grep"
        client = sys.executable, EXAMPLES / "mounted_client.py", url, "notes.txt", receiver.url
        assert (await asyncio.to_thread(run, *client, **options)).stdout == "an agent\nété agent\n"
        await receiver.accepted_until(TaskState.COMPLETED)
    finally:
        server.kill()


def film(number, title, date):
    return {"id": number, "media_type": "movie", "title": title, "release_date": date, "overview": f"Plot {number}."}


# Made up, in TMDB's shapes.
CATALOGUE = [
    film(1, "Tide", "1984-12-14"),
    *({"id": at, "media_type": "tv", "name": f"Tide {at}"} for at in range(2, 25)),
    film(25, "Tide", ""),
    film(26, "Tide & Tíme?", "2001-01-01"),
    {"id": 1, "media_type": "person", "name": "Some Director", "known_for": [film(1, "Tide", ""), {"name": "Show"}]},
]


@pytest.fixture
def movies(peer, connect, monkeypatch):
    async def tmdb(request):
        if request.headers["authorization"] != "Bearer good":
            return Answer({"success": False, "status_code": 7, "status_message": "Invalid API key"}, 401)
        address = urlsplit(request.target)
        (query,), (page,) = (parse_qs(address.query)[name] for name in ("query", "page"))
        assert address.path == "/3/search/multi"
        found = [each for each in CATALOGUE if query.lower() in each.get("title", each.get("name")).lower()]
        results = found[(int(page) - 1) * 20 :][:20]
        return Answer({"page": int(page), "results": results, "total_pages": -(-len(found) // 20)})

    peer.answers_anything, peer.answers = True, [tmdb] * 100
    monkeypatch.setenv("TMDB_URL", f"{peer.url}/3")
    monkeypatch.setenv("TMDB_TOKEN", "good")
    return connect(runpy.run_path(EXAMPLES / "movies.py")["movies"]).conversation()


async def test_the_movie_agent_pages_asks_back_and_finds_people(movies):
    assert (await movies.send("tide")).text.splitlines()[1:] == ["1. Tide (1984)", "2. Tide (undated)"]
    assert (await movies.send("2")).text == "Tide (undated)\nPlot 25."
    assert (await movies.send("Tide & Tíme?")).text.endswith("Plot 26.")
    assert (await movies.send("some director")).text.endswith("Known for Tide, Show.")
    assert "no film or person" in (await movies.send("nothing")).text


async def test_the_movie_agent_waits_out_a_rate_limit_and_explains_errors(movies, peer, monkeypatch):
    peer.answers[:0] = Answer({"success": False, "status_code": 11}, 500), Answer({"status_code": 25}, 429)
    with pytest.raises(envoi.InternalError, match="HTTP 500"):
        await movies.send("director")
    assert "Known for" in (await movies.send("director")).text
    monkeypatch.setenv("TMDB_TOKEN", "bad")
    with pytest.raises(envoi.InternalError, match="Read Access Token"):
        await movies.send("tide")


async def test_the_chat_agent_streams_remembers_and_notices_a_cut_answer(peer, connect, monkeypatch):
    def completion(*words, ending=({"delta": {}, "finish_reason": "stop"},)):
        choices = [*({"delta": {"content": word}} for word in words), *ending]
        body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return Answer(f"{body}data: [DONE]\n\n".encode(), headers={"content-type": "text/event-stream"})

    peer.answers = [completion("Hi ", "there"), completion("Half", ending=())]
    monkeypatch.setenv("OPENAI_BASE_URL", f"{peer.url}/v1")
    monkeypatch.setenv("MODEL", "any")
    chat = connect(runpy.run_path(EXAMPLES / "llm_chat.py")["chat"]).conversation()
    assert shown(await collect(chat.stream("Hello"))) == "Hi there"
    assert (await chat.send("Again")).state is TaskState.FAILED
    assert [each["content"] for each in peer.requests[1].json["messages"]] == ["Hello", "Hi there", "Again"]
