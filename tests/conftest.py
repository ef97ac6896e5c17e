import asyncio
import contextlib
import functools
import gc
import inspect
import json
import os
import socket
import weakref

import asyncpg
import httpx2
import pytest
import services
from hypothesis import HealthCheck, settings
from peer import Peer, card
from processes import ENVOI, Process, running
from receiver import Receiver
from releases import FORMAT_1, source_of
from sdks import ENVIRONMENT, program
from support import DIALECTS, ROOT

import envoi

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests talk to loopback only, whatever proxy the machine has.
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
# Its old tracing warns on import, and warnings are errors here.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
# Or gRPC writes to the standard error of each process that a test starts.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# This limit is there to end a hang. Slow tests share the cores with neighbours that start many processes, and beside
# those a test can take eight times as long as it does alone.
SLOW_TEST_SECONDS = 600


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # PostgreSQL runs nearly the same statements as SQLite, so a quick run leaves it out in these folders.
        is_on_postgres = item.path.parent.name in ("admin", "durable") and "postgres" in item.name.partition("[")[2]
        if is_on_postgres or item.get_closest_marker("measured"):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(SLOW_TEST_SECONDS))


def pytest_collection_finish():
    """Fewer collections, since a full one walks every framework that any test file has imported."""
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("ENVOI_TESTS_MAY_NOT_SKIP") and "needs_history" not in report.keywords:
        report.outcome = "failed"
        report.longrepr = f"Skipping is not allowed in this run. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """An async test that hangs is cancelled in time to clean up. pytest-timeout, later, ends the whole process."""
    test = pyfuncitem.obj
    own_limit = pyfuncitem.get_closest_marker("timeout")
    seconds = own_limit.args[0] if own_limit else float(pyfuncitem.config.getini("timeout"))

    @functools.wraps(test)
    async def limited(**fixtures):
        async with asyncio.timeout(seconds * 0.75):
            await test(**fixtures)

    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = limited
    return (yield)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    """Starts an agent or a server on a free port, for the length of the test."""

    async def start(agent, grpc=False, **settings):
        server = agent if isinstance(agent, envoi.Server) else envoi.Server(agent, **{"grace_period": 0, **settings})
        await server.start(port=0, grpc_port=0 if grpc else None)
        cleanup.push_async_callback(server.stop)
        return server

    return start


@pytest.fixture
def connect(cleanup):
    """Its clients resume nothing unless a test asks, so that they show what a server does."""

    def connect(target, **options):
        client = envoi.Client(target, **{"timeout": 30, "resume_timeout": 0, **options})
        cleanup.push_async_callback(client.close)
        client.stream, client.subscribe = closed_in_the_end(client.stream), closed_in_the_end(client.subscribe)
        return client

    def closed_in_the_end(method):
        """A loop that ends closes nested generators all at once, and they then raise at each other."""

        def begin(*args, **options):
            updates = method(*args, **options)
            cleanup.push_async_callback(close, weakref.ref(updates))
            return updates

        return begin

    async def close(reference):
        if (updates := reference()) is not None and not updates.ag_running:
            await updates.aclose()

    return connect


@pytest.fixture
async def http():
    async with httpx2.AsyncClient(timeout=30, verify=False) as client:
        yield client


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def binding(request):
    return request.param


@pytest.fixture(params=DIALECTS, ids=str)
def dialect(request):
    return request.param


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture
def memory():
    return "memory:"


@pytest.fixture
def files(tmp_path):
    return f"file://{tmp_path}/tasks"


@pytest.fixture(scope="session")
def postgres_database():
    with services.postgres_database() as url:
        yield url


@pytest.fixture
def postgres(postgres_database):
    services.sql(postgres_database, "DROP SCHEMA IF EXISTS envoi CASCADE")
    return postgres_database


@pytest.fixture
def lock(cleanup, postgres):
    """Runs a statement in a transaction, whose locks stay until its connection is closed."""

    async def lock(statement):
        connection = await asyncpg.connect(postgres)
        cleanup.push_async_callback(connection.close)
        await connection.execute(f"BEGIN; {statement}")
        return connection

    return lock


@pytest.fixture(params=["memory", "sqlite", "files", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def shared(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def spawn(cleanup, tmp_path):
    """Runs tests/peers/durable.py through `envoi serve`, in the test's folder."""

    def spawn(store, *options, port=0, source=None, **settings):
        environment = {**os.environ, "SETTINGS": json.dumps({"lease": 1, **settings})}
        if source:  # Another copy of Envoi.
            environment["PYTHONPATH"] = str(source)
        target = f"{ROOT}/tests/peers/durable.py:server"
        process = Process(
            [*ENVOI, "serve", target, "--store", store, "--port", port, *options], cwd=tmp_path, env=environment
        )
        cleanup.callback(process.kill)
        return process

    return spawn


@pytest.fixture
def launch(spawn):
    """Like `spawn`, and waits until the process serves."""

    async def launch(*args, **kwargs):
        return await asyncio.to_thread(spawn(*args, **kwargs).ready)

    return launch


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The source of the last release, for `launch`."""
    return source_of(FORMAT_1, tmp_path_factory.mktemp("released"))


@pytest.fixture(params=["sqlite", "files", "postgres"])
def durable(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def peer():
    async with Peer() as peer:
        peer.card = card((f"{peer.url}/rpc", "JSONRPC", "1.0"))
        yield peer


@pytest.fixture
def closed_port():
    """Bound but not listening, so that a connection is refused and nobody else can take the port."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


@pytest.fixture(scope="session")
def official_server():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda sdk: stack.enter_context(running(*program(sdk, "server"), env=ENVIRONMENT)).url)
