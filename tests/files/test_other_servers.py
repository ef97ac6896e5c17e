"""Files at other servers' addresses. Names go to a stub resolver, and only the test's own listener is ever named."""

import asyncio
import socket

import pytest
from filing import CONTENT, Site, answer, content_of, reader
from support import echo

import envoi
from envoi import Part, TaskState


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    async def getaddrinfo(self, host, port, **_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", getaddrinfo)


@pytest.fixture
async def site():
    async with Site(file=answer(body=CONTENT)) as site:
        yield site


@pytest.fixture
def read(start, connect):
    """What an agent with these settings says after reading an address."""

    async def read(url, limits=(), **settings):
        @envoi.agent
        async def limited(ctx):
            return str(len(await content_of(ctx, ctx.files[0], **dict(limits))))

        server = await start(limited, **{"allow_files_from": ["127.0.0.1"], **settings})
        return (await connect(server.url).send(Part(url=url))).text.partition(". Reference")[0]

    return read


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "files.test"])
async def test_a_private_address_is_never_connected_to(start, connect, site, host):
    reply = await connect((await start(reader)).url).send(Part(url=f"http://{host}:{site.port}/file?secret"))
    assert reply.state is TaskState.FAILED
    assert "its address is private" in reply.text
    assert "secret" not in reply.text
    assert site.requests == []


async def test_the_list_for_webhooks_counts_unless_files_have_their_own(read, site):
    url, hooks = f"http://files.test:{site.port}/file", {"allow_webhooks_to": ["files.test"]}
    assert await read(url, allow_files_from=None, **hooks) == str(len(CONTENT))
    assert "not in allow_files_from" in await read(url, allow_files_from=[], **hooks)


async def test_each_redirect_is_judged_again(read, site):
    site.pages["near"] = answer(302, location="/file")
    site.pages["far"] = answer(307, location=f"http://inner.test:{site.port}/file")
    allowed = {"allow_files_from": ["files.test"]}
    assert await read(f"http://files.test:{site.port}/near", **allowed) == str(len(CONTENT))
    assert "its address is private" in await read(f"http://files.test:{site.port}/far", **allowed)
    assert not any("inner.test" in request for request in site.requests)


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (answer(302, location="/page"), "redirects more than 5 times"),
        (answer(302, location="file:///etc/passwd"), "must be an http or https URL"),
        (answer(404), "its server answered HTTP 404"),
        (answer(body=b"half", content_length=100), "cannot be read"),
        (b"not HTTP at all\r\n\r\n", "cannot be read"),
        ([answer(content_length=5_000_000_001)], "has 5,000.1 MB, which is more than the limit of 5,000 MB"),
        ([answer(body=b"half", content_length=100)], "sent nothing for 0.5 seconds (request_timeout)"),
    ],
    ids=range(7),
)
async def test_a_server_that_misbehaves_fails_the_task_with_the_cause(read, site, page, words):
    site.pages["page"] = page
    assert words in await read(f"{site.url}/page", request_timeout=0.5)


@pytest.mark.parametrize("url", ["file:///etc/passwd", "data:,x", "", "http://a.test/\r\nx: y", "http://u:p@a.test/"])
async def test_only_a_plain_http_address_is_fetched(read, url):
    assert (await read(url)).startswith("A file's address")


async def test_limits_on_size_and_time(read, site, connect):
    site.pages["unsized"] = [answer(body=CONTENT, content_length=None)]
    assert "larger than the limit of 1 MB" in await read(f"{site.url}/unsized", {"max_bytes": 10**6})
    assert "more than the limit of 2 MB" in await read(f"{site.url}/file", max_file_bytes=2 * 10**6)
    assert "took more than 0.2 seconds (timeout)" in await read(f"{site.url}/unsized", {"timeout": 0.2})

    @envoi.agent
    async def picky(ctx):
        with pytest.raises(TypeError, match="takes a Part"):
            ctx.read_file(Part(text="x"))
        await content_of(ctx, ctx.files[0], max_bytes=1000)

    assert "more than the limit of 0.001 MB" in (await connect(picky).send(Part(raw=bytes(1001)))).text


@pytest.mark.parametrize("credentials", [{"token": "s3cret"}, {"api_key": "s3cret"}, {"headers": {"x-key": "s3cret"}}])
async def test_a_download_has_credentials_only_at_the_agents_own_origin(connect, site, tmp_path, credentials):
    card = envoi.AgentCard(name="a", supported_interfaces=[])
    async with Site(away=answer(302, location=f"{site.url}/file", set_cookie="session=s3cret")) as own:
        card.supported_interfaces.append(envoi.AgentInterface(url=own.url, protocol_binding="JSONRPC"))
        client = connect(card, **credentials)
        for url in f"{own.url}/away", f"{site.url}/file":
            assert (await client.download(Part(url=url), tmp_path)).read_bytes() == CONTENT
    assert ["s3cret" in each for each in own.requests + site.requests] == [True, False, False]


async def test_a_client_of_an_agent_in_this_process_can_download_from_elsewhere(connect, site, tmp_path):
    path = await connect(echo, token="s3cret").download(Part(url=f"{site.url}/file"), tmp_path)
    assert (path.read_bytes(), "s3cret" in site.requests[0]) == (CONTENT, False)


@pytest.mark.parametrize(
    ("page", "error", "words"),
    [
        (answer(404, b"Gone"), envoi.HTTPError, "HTTP 404"),
        (answer(302, location="/page"), envoi.InvalidResponseError, "redirects more than 5 times"),
        (answer(302, location="ftp://a.test/x"), envoi.InvalidResponseError, "not http or https"),
        (answer(body=b"half", content_length=100), envoi.TransportError, "Lost the connection"),
        (answer(body=b"half", content_length=100, etag='"a"'), envoi.InvalidResponseError, "not with the bytes"),
        ([answer(body=b"half", content_length=100)], envoi.RequestTimeoutError, "within 1 seconds"),
    ],
    ids=range(6),
)
async def test_a_download_that_fails_leaves_no_file(connect, site, tmp_path, page, error, words):
    site.pages["page"] = page
    with pytest.raises(error, match=words) as failure:
        await connect(echo).download(Part(url=f"{site.url}/page?secret"), tmp_path, timeout=1)
    assert ("secret" in str(failure.value), [*tmp_path.iterdir()]) == (False, [])


async def test_only_a_part_with_an_http_address_is_downloaded(connect, tmp_path):
    with pytest.raises(ValueError, match="Only an http or https URL"):
        await connect(echo).download(Part(url="file:///etc/passwd"), tmp_path)
    with pytest.raises(TypeError, match="takes a Part"):
        await connect(echo).download("http://a.test/", tmp_path)
