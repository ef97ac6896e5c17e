"""Credentials, and the ways that lead to a console: a proxy, another site, another browser."""

import json

import pytest
import trustme
from firefox import Firefox
from issuer import Issuer
from peer import Answer
from playwright.async_api import expect
from services import Service, find

pytestmark = pytest.mark.slow

KEYS = {"alices-key": "alice", "bobs-key": "bob"}


async def test_each_key_shows_only_its_callers_tasks(console, page, clerk):
    await console.open((await clerk(keys=KEYS).start()).console)
    await expect(page.locator("#access")).to_have_text("needed")
    await console.say("mine")
    await expect(console.problem).to_contain_text("401")
    await console.use("API key", "alices-key ", "in use")
    await expect(console.banner).to_be_hidden()
    await expect(console.problem).to_have_count(0)
    await console.message.press("Enter")
    await console.tab("Tasks")
    await expect(console.rows).to_contain_text(["mine"])

    await console.use("API key", "wrong-key", "refused")
    await expect(console.banner).to_contain_text("refuses these credentials")
    await expect(page.locator("main")).not_to_contain_text("mine")
    await console.use("API key", "alices-key", "in use")
    await expect(console.bubbles).to_have_text(["mine", "You said mine"])

    await console.use("API key", "bobs-key", "in use")
    await expect(page.locator("#task-list")).to_have_text("No tasks.")
    await expect(page.locator("#doing")).to_be_empty()
    await console.say("yours", "completed")
    await expect(page.locator("main")).not_to_contain_text("mine")
    await page.reload()
    await expect(console.bubbles).to_have_text(["yours", "You said yours"])


async def test_a_key_that_the_agent_repeats_is_masked(console, page, peer, console_for):
    async def refuse(request):
        key = request.headers.get("x-api-key", "")
        return Answer({"error": "x" * 90 + f" {key} is not valid"}, 401, {"x-seen": key})

    peer.answers = [refuse] * 20
    await console.open(await console_for(peer.url))
    await console.use("API key", "sk-live/0123456789+abcdefghijklmnop", "refused")
    await console.say("hello")
    await expect(console.problem).to_contain_text("***")
    await expect(console.banner).to_contain_text("***")
    await expect(page.locator("#wire")).to_contain_text("*** is not valid")
    await expect(page.locator("#wire")).to_contain_text("x-seen: ***")
    assert "sk-live" not in await page.content()


async def test_a_token_from_an_oauth_server_and_its_renewal(console, page, clerk, peer, http):
    issuer = Issuer(peer)

    async def fetch_token():
        form = {"grant_type": "client_credentials", "scope": "read"}
        return (await http.post(f"{issuer.url}/token", data=form, auth=("robot", "p%3Aw"))).json()["access_token"]

    await console.open((await clerk(issuer=issuer.url).start()).console)
    await console.use("Bearer token", token := await fetch_token(), "in use")
    await console.say("ask", "input-required")
    await expect(page.locator("#wire")).to_contain_text("authorization: Bearer ***")
    assert token.rpartition(".")[2] not in await page.content()
    await console.use("Bearer token", issuer.token(sub="robot", exp=1), "refused")
    await console.use("Bearer token", await fetch_token(), "in use")
    await console.shows("input-required")
    await console.say("green", "completed")
    await expect(console.bubbles).to_have_text(["ask", "Which one?", "green", "You said green"])


class TLSProxy(Service):
    """HAProxy, which ends TLS and serves an agent below /agents/clerk."""

    user = None

    def __init__(self, agent_url):
        super().__init__()
        self.url = f"https://127.0.0.1:{self.port}/agents/clerk"
        self._address = agent_url.removeprefix("http://")

    def prepare(self):
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.folder / "pem")
        (self.folder / "cfg").write_text(
            "defaults\n  mode http\n  timeout connect 1s\n  timeout client 1m\n  timeout server 1m\n  retries 0\n"
            f"listen agents\n  bind 127.0.0.1:{self.port} ssl crt pem alpn h2,http/1.1\n"
            "  http-request deny unless { path_beg /agents/clerk/ }\n"
            "  http-request replace-path /agents/clerk(.*) \\1\n"
            "  http-request set-header X-Forwarded-Proto https\n"
            "  http-request set-header X-Forwarded-Prefix /agents/clerk\n"
            f"  server agent {self._address}\n"
        )
        return find("haproxy"), "-db", "-f", "cfg"


async def test_it_works_behind_a_tls_proxy_with_a_path_prefix(console, page, clerk):
    agent = await clerk(trusted_proxies=["127.0.0.1"], max_body_bytes=100_000).start()
    with TLSProxy(agent.url) as proxy:
        await console.open(f"{proxy.url}/console")
        await expect(page.locator("#card")).to_contain_text(f"JSONRPC 1.0 {proxy.url}/")
        await page.locator("#files").set_input_files({"name": "a.bin", "mimeType": "x/y", "buffer": b"a" * 200_000})
        await expect(page.locator("#attached")).to_contain_text("a.bin")
        await expect(page.locator("progress")).to_have_count(0)
        await console.say("here", "completed")
        link = await page.locator(".artifact").get_by_role("link").get_attribute("href")
        assert link.startswith(f"{proxy.url}/files/")
        assert await (await page.request.get(link)).body() == b"a" * 200_000

        await console.say("report", "working")
        await expect(console.log).to_contain_text("Hotel")
        agent.kill()
        await expect(console.banner).to_contain_text("503")
        agent.open_gate("report")
        await agent.start()
        await console.shows("completed")


async def test_it_has_no_rights_of_its_own_and_other_sites_cannot_use_it(clerk, console_for, command, http):
    agent = await clerk(keys=KEYS).start()
    await agent.process.says(f"The console is at {agent.console}$")
    operators = await command("admin", "console", "--store", agent.store, "--port", 0)
    consoles = [agent.console, await console_for(agent.url)]
    for url in consoles:
        lines = (await http.post(url + "list", json={}, headers={"envoi-console": "1"})).text.splitlines()
        assert [line["error"]["status"] for line in map(json.loads, lines) if "error" in line] == [401]
    for url in *consoles, operators.url:
        assert (await http.post(url + "cancel", json={})).status_code == 403
        assert (await http.get(url, headers={"host": "rebound.test"})).status_code == 421
        assert "frame-ancestors 'none'" in (await http.get(url)).headers["content-security-policy"]
        asking = {"origin": "https://other.test", "access-control-request-method": "POST"}
        assert "access-control-allow-origin" not in (await http.options(url + "cancel", headers=asking)).headers
        for body in b"{", b"[" * 5000, b'{"taskId": 1}', b"\xff":
            answer = await http.post(url + "cancel", content=body, headers={"envoi-console": "1"})
            assert answer.json()["error"]["kind"] == "refused"


async def test_it_is_off_unless_asked_for(launch, http):
    assert (await http.get(f"{(await launch('memory:')).url}/console/")).status_code == 404


async def test_both_pages_work_in_firefox(clerk, command):
    agent = await clerk().start()
    operators = await command("admin", "console", "--store", agent.store, "--port", 0)
    with Firefox() as firefox:
        firefox.go_to(agent.console)
        firefox.wait_for("#access", "none needed")
        firefox.type("#text", "exact\n")
        firefox.wait_for("#log", "2024: 90071992547409932021: 0.1")
        firefox.wait_for("#log footer", "completed")
        firefox.type("#text", "report\n")
        firefox.wait_for("#log td", "Hotel")
        agent.kill()
        firefox.wait_for("#trouble", "Contact with the agent is lost")
        agent.open_gate("report")
        await agent.start()
        firefox.wait_for("#log .task:last-child footer", "completed")
        firefox.type("#text", "ask\n")
        firefox.wait_for("#doing", "Waiting for your answer")
        firefox.go_to(agent.console)
        firefox.wait_for("#log", "Which one?")
        firefox.type("#text", "green\n")
        firefox.wait_for("#log", "You said green")

        firefox.go_to(operators.url)
        firefox.wait_for("#totals", "3 completed")
        firefox.type("#task-list button", "\n")
        firefox.wait_for("#timeline", "Which one?")
