"""What a file's URL gives, to whom, and for how long."""

import asyncio
import re
from email.message import Message as Headers

import pytest
from filing import CONTENT, TWO_CALLERS, copier, id_of, reader, until_expired
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import Error as BrowserError
from playwright.async_api import async_playwright
from services import find
from support import collect, echo, opened

import envoi
from envoi import Part, TaskState, TaskStatus
from envoi._files.signing import Signer
from envoi._protocol.files import addresses_in, limit_in_words, size_in_words, with_addresses
from envoi._protocol.protojson import encode, parse

SIZE = len(CONTENT)


async def test_ranges(serve, place, http):
    _, client = await serve(echo, files=place.setting)
    url = (await client.upload(CONTENT)).url
    for asked, start, stop in [
        ("0-0", 0, 1),
        ("4194300-8388610", 4194300, 8388611),
        (f"{SIZE - 5}-", SIZE - 5, SIZE),
        (f"{SIZE - 5}-{SIZE + 99}", SIZE - 5, SIZE),
        ("-7", SIZE - 7, SIZE),
    ]:
        response = await http.get(url, headers={"range": f"bytes={asked}"})
        assert (response.status_code, response.headers["content-range"]) == (206, f"bytes {start}-{stop - 1}/{SIZE}")
        assert response.content == CONTENT[start:stop]
    for asked in f"{SIZE}-", "-0":
        response = await http.get(url, headers={"range": f"bytes={asked}"})
        assert (response.status_code, response.headers["content-range"]) == (416, f"bytes */{SIZE}")


async def test_conditions_and_odd_requests(serve, http):
    server, client = await serve(echo)
    url = (await client.upload(b"0123456789")).url
    head = await http.head(url)
    assert (head.headers["content-length"], head.headers["accept-ranges"], head.content) == ("10", "bytes", b"")
    etag = head.headers["etag"]
    assert (await http.get(url, headers={"if-none-match": etag})).status_code == 304
    assert (await http.get(url, headers={"range": "bytes=8-", "if-range": etag})).content == b"89"
    for headers in (
        {"range": "bytes=8-", "if-range": '"other"'},
        *(
            {"range": each}
            for each in ("bytes=0-1,4-5", "bytes=5-2", "bytes=-", "lines=1-2", "bytes=" + "9" * 5000 + "-")
        ),
    ):
        assert (await http.get(url, headers=headers)).content == b"0123456789"
    assert (await http.delete(url)).status_code == (await http.get(f"{server.url}/files:upload")).status_code == 405


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [
        ("Bericht für März 你好.pdf", "Bericht für März 你好.pdf"),
        ("../../etc/passwd", "passwd"),
        ("..\\..\\boot.ini", "boot.ini"),
        ('a"; filename="evil.exe', "a_; filename=_evil.exe"),
        ("a\r\nSet-Cookie: x=1\x00.txt", "a__Set-Cookie_ x=1_.txt"),
        ("100%25 & #1?.txt", "100%25 & #1_.txt"),
        ("..", "file.bin"),
        ("", "file.bin"),
        ("n" * 996 + ".txt", "n" * 196 + ".txt"),
    ],
)
async def test_a_name_stays_text(serve, folder, http, tmp_path, name, saved_as):
    _, client = await serve(copier)
    (part,) = (await client.send(await client.upload(b"x", name=name))).files
    assert part.filename == name
    response, headers = await http.get(part.url), Headers()
    headers["content-disposition"] = re.sub(' filename="[^"]*";', "", response.headers["content-disposition"], count=1)
    assert (response.content, headers.get_filename(), response.cookies) == (b"x", saved_as, {})
    assert await client.download(part, f"{tmp_path}/out/") == tmp_path / "out" / saved_as
    assert all(re.fullmatch(r"[a-z0-9/._-]+", key) for key in folder.listing())


@pytest.mark.parametrize(
    ("media_type", "served_as"),
    [("text/html", "text/html"), ("image/svg+xml", "image/svg+xml"), ("Application/X-JavaScript", "text/plain")],
)
async def test_a_file_is_never_a_page(serve, http, media_type, served_as):
    _, client = await serve(echo)
    headers = (await http.get((await client.upload(b"<script>1</script>", media_type=media_type)).url)).headers
    assert headers["content-type"] == served_as
    assert headers["content-disposition"].startswith("attachment;")
    assert (headers["content-security-policy"], headers["x-content-type-options"]) == (
        "default-src 'none'; sandbox",
        "nosniff",
    )


@pytest.mark.slow
async def test_a_browser_saves_a_file_and_runs_nothing_of_it(serve):
    server, client = await serve(echo)
    script = "window.hasRun = true"
    page_file = await client.upload(f"<script>{script}</script>".encode(), name="März.html")
    script_file = await client.upload(script.encode(), name="a.js")
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=find("chromium"))).new_page()
        await page.goto(f"{server.url}/health")
        async with page.expect_download() as download:
            await page.evaluate("url => { location.href = url }", page_file.url)
        assert ((await download.value).suggested_filename, page.url) == ("März.html", f"{server.url}/health")
        with pytest.raises(BrowserError, match="Failed to load script"):
            await page.add_script_tag(url=script_file.url)
        assert await page.evaluate("window.hasRun") is None


async def test_an_address_cannot_be_made_up(serve, http):
    _, client = await serve(echo)
    url, other = [(await client.upload(b"x")).url for _ in range(2)]
    path, query = url.split("?")
    for forged in (
        path,
        f"{path}?{other.split('?')[1]}",
        url.replace("expires=1", "expires=2"),
        url[:-1] + ("1" if url.endswith("0") else "0"),
        f"{path}?{query[:-1]}%C3%A9",
        f"{path}?expires=%FF&signature=",
    ):
        assert (await http.get(forged)).status_code == 404


async def test_an_address_expires_and_every_way_to_the_task_gives_a_fresh_one(serve, http, tmp_path):
    @envoi.agent
    async def keeper(ctx):
        if ctx.text == "again":
            yield "Nothing new"
            yield TaskStatus.input_required("And?")
        part = await ctx.save_file(b"x")
        yield part
        yield {"link": part.url}
        yield TaskStatus.input_required([part])

    _, client = await serve(keeper, file_url_lifetime=1)
    task = (await client.send("go")).task
    old = task.artifacts[0].parts[0]
    await until_expired(http, old)
    with pytest.raises(envoi.HTTPError, match=r"expired\. Get the task again"):
        await client.download(old, tmp_path)

    async def subscribed():
        updates = client.subscribe(task.id)
        found = (await opened(updates))[0].task
        await updates.aclose()
        return found

    async def listed():
        return (await collect(client.list_tasks(include_artifacts=True)))[0]

    async def answered():
        reply = await client.send("again", task_id=task.id)
        assert (reply.text, reply.files) == ("Nothing new", [])
        return reply.task

    for way in lambda: client.get_task(task.id), subscribed, listed, answered, lambda: client.cancel_task(task.id):
        file, link = (each.parts[0] for each in (await way()).artifacts[:2])
        assert [(await http.get(url)).content for url in (file.url, link.data["link"])] == [b"x", b"x"]


async def test_a_turns_reply_has_only_its_own_files_although_the_addresses_change(serve, http):
    @envoi.agent
    async def slow(ctx):
        yield await ctx.save_file(ctx.text.encode())
        await asyncio.sleep(1.1 if ctx.text == "two" else 0)  # Addresses are signed by the second.
        yield TaskStatus.input_required("More?")

    _, client = await serve(slow)
    task_id = (await client.send("one")).task.id
    assert [(await http.get(each.url)).content for each in (await client.send("two", task_id=task_id)).files] == [
        b"two"
    ]


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_webhook_that_comes_late_has_a_fresh_address(serve, connect, receiver, http, version):
    server, _ = await serve(copier, file_url_lifetime=1, allow_webhooks_to=["127.0.0.1"])
    receiver.status = 503
    (old,) = (await connect(server.url, version=version).send(Part(raw=b"x"), webhook=receiver.url)).files
    await until_expired(http, old)
    receiver.status = 200
    bodies = b"".join(post.body for post in await receiver.accepted_until(TaskState.COMPLETED))
    assert (await http.get(addresses_in(bodies)[0].url)).content == b"x"


async def test_uploads_are_behind_the_servers_auth_and_downloads_need_only_their_address(serve, connect, folder, http):
    server, stranger = await serve(copier, auth=TWO_CALLERS)
    with pytest.raises(envoi.HTTPError) as refusal:
        await stranger.upload(CONTENT)
    assert (refusal.value.status_code, folder.leftovers()) == (401, [])
    assert (await http.get((await connect(server.url, token="alice-token").upload(b"x")).url)).content == b"x"


async def test_a_web_page_cannot_upload_without_a_preflight(serve, http):
    server, _ = await serve(echo)
    url, headers = f"{server.url}/files:upload", {"origin": "https://evil.invalid", "content-type": "text/plain"}
    assert (await http.post(url, content=b"x", headers=headers)).status_code == 400
    headers["a2a-extensions"] = "urn:envoi:files:v1"
    assert (await http.post(url, content=b"x", headers=headers)).status_code == 201


async def test_another_caller_can_neither_attach_nor_read_nor_renew_a_file(serve, connect):
    @envoi.agent
    async def trusting(ctx):
        if ctx.text.startswith("read "):
            return str([chunk async for chunk in ctx.read_file(Part(url=ctx.text[5:]))])
        return Part(url=ctx.text)

    server, _ = await serve(trusting, auth=TWO_CALLERS, allow_files_from=["127.0.0.1"])
    alice, bob = (connect(server.url, token=f"{name}-token") for name in ("alice", "bob"))
    part = await alice.upload(b"secret", name="a.txt")
    by_id = re.sub(r"\?.*", "?expires=1&signature=0", part.url)
    for content in part, Part(url=by_id), {"file": {"url": by_id}}:
        with pytest.raises(envoi.InvalidParamsError, match=r"'a\.txt' was not found"):
            await bob.send(content)
    assert await collect(bob.list_tasks()) == []
    for url in part.url, by_id:
        assert "'a.txt' was not found" in (await bob.send(f"read {url}")).text
    echoed = await bob.send(envoi.Message(parts=[Part(text=by_id)], metadata={"url": by_id}))
    assert (echoed.files[0].url, echoed.task.history[0].metadata) == (by_id, {"url": by_id})
    # Behind a gateway all callers look alike, so the id must be of no use even to the file's own.
    assert "was not found" in (await alice.send(f"read {by_id}")).text
    assert (await alice.send(by_id)).files[0].url == by_id
    assert (await bob.send(part.url)).files[0].url == part.url
    assert (await alice.send(f"read {part.url}")).text == "[b'secret']"


async def test_two_agents_in_one_place_do_not_know_each_others_files(serve):
    (_, one), (_, other) = await serve(copier), await serve(reader)
    assert "its address is private" in (await other.send(await one.upload(b"x"))).text


async def test_a_result_can_be_sent_on_to_another_task(serve):
    _, client = await serve(copier)
    (first,) = (await client.send(Part(raw=b"x"))).files
    reply = await client.send(first)
    assert id_of(reply.task.history[0].parts[0]) == id_of(first) != id_of(reply.files[0])


@given(st.text(), st.text(), st.text())
def test_only_an_address_that_is_a_whole_value_and_no_text_part_is_replaced(name, before, after):
    signer = Signer("0badcafe", b"secret")
    url = signer.url("http://a/b", signer.new_id("me"), name, 60)
    untouched = {"text": url, "longer": f'{before}"{url}', "quoted": f'"{url}"{after}', "other": before}
    changed = with_addresses(encode([{"url": url, **untouched}, url]), lambda address: address.base + after)
    assert parse(changed) == [{"url": f"http://a/b{after}", **untouched}, f"http://a/b{after}"]


def test_a_file_that_is_too_large_never_seems_to_fit():
    pairs = [(limit_in_words(limit), size_in_words(limit + 1)) for limit in (10, 5000, 10**6, 5 * 10**9)]
    assert pairs == [
        ("0.00001 MB", "0.000011 MB"),
        ("0.005 MB", "0.006 MB"),
        ("1 MB", "1.1 MB"),
        ("5,000 MB", "5,000.1 MB"),
    ]
