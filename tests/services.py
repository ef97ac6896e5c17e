"""Other people's servers, each started on loopback for the tests that need it."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest
from support import eventually

_PLACES = [*sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True), "/usr/sbin"]
_PLACES += [str(Path(__file__).parent.parent / f".venv/peers/{name}/bin") for name in ("conda", "seaweedfs")]
# PostgreSQL and PgBouncer refuse to run as root.
_USER = "nobody" if os.geteuid() == 0 else None
_PORTS = range(10_000, 30_000)  # They are below those that the system hands out.
_PORTS_AT_ONCE = 100


def find(program):
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *_PLACES]))
    return found or pytest.skip(f"{program} is not installed")


def _own_ports():
    """Test processes share no port. Each claims a block of them by listening on its first for as long as it lives."""
    starts = _PORTS[::_PORTS_AT_ONCE]
    for start in random.SystemRandom().sample(starts, len(starts)):  # This must not depend on what was seeded.
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", start)).detach()
            yield from range(start + 1, start + _PORTS_AT_ONCE)


_OWN_PORTS = _own_ports()


def free_port():
    """A port that no connection and no other test can take before its service starts, or while that restarts."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_OWN_PORTS))) as probe:
            return probe.getsockname()[1]


async def run_sql(url, statement):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        run = connection.fetch if statement.startswith(("SELECT", "EXPLAIN")) else connection.execute
        return await run(statement)
    finally:
        await connection.close()


def sql(url, statement):
    """`run_sql` for code that cannot await. It blocks the event loop, if one is running.

    Do not touch the tables with it while a server runs on that loop. The server holds table locks between
    preparing a statement and running it, so a statement that waits for one of them would wait for ever.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run_sql(url, statement)).result()


async def until_found(postgres, query):
    """Waits until the query gives a row."""
    await eventually(lambda: run_sql(postgres, query))


async def until_waiting_for_locks(postgres, sessions=1):
    waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    await until_found(postgres, f"SELECT 1 {waiting} HAVING count(*) >= {sessions}")


class Service(contextlib.AbstractContextManager):
    stop_signal = signal.SIGKILL
    user = _USER

    def __init__(self):
        self.port = free_port()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if self.user:
                shutil.chown(self.folder, self.user)
            self._command = list(map(str, self.prepare()))
            stack.callback(self.stop)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, user=self.user, cwd=self.folder, stdout=log, stderr=log)
        while self._process.poll() is None:
            with contextlib.suppress(OSError, asyncpg.CannotConnectNowError):
                return self.probe()
            time.sleep(0.02)
        raise AssertionError((self.folder / "log").read_text())

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        self._process.send_signal(self.stop_signal)
        self._process.wait()

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


class Postgres(Service):
    stop_signal = signal.SIGQUIT  # as in a crash

    def __init__(self, fsync=False, port=None, standby_of=None):
        super().__init__()
        self.port = port or self.port
        self._primary = standby_of
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self._fsync = fsync

    def prepare(self):
        initdb = Path(find("initdb")).resolve()
        command = [initdb, "-D", "data", "-U", "tester", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale"]
        if self._primary:
            copy = initdb.with_name("pg_basebackup"), "-d", self._primary.url, "--checkpoint=fast", "--no-manifest"
            command = [*copy, "-D", "data", "--write-recovery-conf", "--no-sync"]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)
        settings = (
            f"--port={self.port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            f"--fsync={self._fsync}",
        )
        return initdb.with_name("postgres"), "-D", "data", *settings

    def probe(self):
        sql(self.url, "SELECT 1")

    def take_over(self):
        """As a planned failover does it. The old primary goes on answering reads."""
        sql(self._primary.url, "ALTER SYSTEM SET default_transaction_read_only = on")
        sql(self._primary.url, "SELECT pg_reload_conf()")
        time.sleep(0.2)  # Each session reads the setting when its next statement comes.
        while sql(self._primary.url, "SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"):
            time.sleep(0.02)
        ((position,),) = sql(self._primary.url, "SELECT pg_current_wal_flush_lsn()::text")
        while not sql(self.url, f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{position}'"):
            time.sleep(0.02)
        sql(self.url, "SELECT pg_promote()")


@contextlib.contextmanager
def postgres_database():
    """In a cluster of our own, or else in the one that ENVOI_TEST_POSTGRES names."""
    with contextlib.ExitStack() as stack:
        cluster = os.environ.get("ENVOI_TEST_POSTGRES") or stack.enter_context(Postgres()).url
        name = f"envoi_test_{uuid.uuid4().hex}"
        sql(cluster, f"CREATE DATABASE {name}")
        stack.callback(sql, cluster, f"DROP DATABASE {name} WITH (FORCE)")
        yield urlsplit(cluster)._replace(path=f"/{name}").geturl()


class PgBouncer(Service):
    def __init__(self, url):
        super().__init__()
        self._target = urlsplit(url)
        self.url = f"postgresql://anyone@127.0.0.1:{self.port}/pooled"

    def prepare(self):
        to = self._target
        password = f"password={to.password}" if to.password else ""
        (self.folder / "ini").write_text(
            f"[databases]\npooled = host={to.hostname} port={to.port or 5432} dbname={to.path[1:]} "
            f"user={to.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        return find("pgbouncer"), "ini"


class HAProxy(Service):
    """Round robin for each request, with no sticky sessions."""

    def __init__(self, ports):
        super().__init__()
        self._ports = ports
        self.url = f"http://127.0.0.1:{self.port}"

    def prepare(self):
        servers = "".join(f"  server s{port} 127.0.0.1:{port}\n" for port in self._ports)
        (self.folder / "cfg").write_text(
            "defaults\n  mode http\n  timeout connect 50ms\n  timeout client 1m\n  timeout server 1m\n"
            "  retries 3\n  option redispatch 1\n  option http-server-close\n"
            f"listen agents\n  bind 127.0.0.1:{self.port}\n  balance roundrobin\n{servers}"
        )
        return find("haproxy"), "-db", "-f", "cfg"


class Temporal(Service):
    user = None

    def prepare(self):
        self.address = f"127.0.0.1:{self.port}"
        return find("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port

    def probe(self):
        """An open port is not enough: while it starts, Temporal may take one connection and refuse the next."""
        super().probe()
        question = find("temporal"), "operator", "namespace", "describe", "-n", "default", "--address", self.address
        if subprocess.run(question, capture_output=True).returncode:
            raise ConnectionError("Temporal does not answer yet")


class S3(Service):
    """SeaweedFS, which checks signatures, with an empty bucket called `bucket`."""

    user = None

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }

    def prepare(self):
        credentials = [{"accessKey": "tester", "secretKey": "not-a-secret"}]
        identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [
            f"-{name}.port{kind}={free_port()}" for name in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        sockets = [f"-{name}.localSocket={self.folder}/{name}.sock" for name in ("filer", "s3")]
        sizes = "-volume.max=200", "-master.volumeSizeLimitMB=1000"
        rest = (
            "-master.peers=none",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3",
            "-s3.config=s3.json",
        )
        return find("weed"), "server", f"-dir={self.folder}", *ports, *sockets, *sizes, *rest

    def probe(self):
        """It listens at once, but its first large write waits for some 15 seconds after its start."""
        super().probe()
        self.curl("/bucket", "-X", "PUT")
        (self.folder / "probe").write_bytes(bytes(20_000_000))
        if self.curl("/bucket/probe", "-T", self.folder / "probe").returncode:
            raise ConnectionError("SeaweedFS stores nothing yet")

    def curl(self, path, *options):
        signed = "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "tester:not-a-secret"
        unhashed = "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"
        command = [find("curl"), "-fsS", "--noproxy", "*", *signed, *unhashed, *options, self.url + path]
        return subprocess.run(command, capture_output=True, text=True)
