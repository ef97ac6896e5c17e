"""Moves a file of 1 GB in and out, through a folder and through S3."""

import contextlib
import filecmp
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from figures import Goal, in_turns, ratio, table
from harness import HERE, megabytes, scratch
from processes import ENVOI, running
from services import S3, Service, find

SIZE = 1_000_000_000
ROUNDS = 3


class Nginx(Service):
    """The static file server, with sendfile. It takes uploads by PUT, and does not fsync them."""

    user = None

    def __init__(self, root):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self._root = root

    def prepare(self):
        temporary = "".join(
            f"{kind}_temp_path {self._root}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "conf").write_text(
            f"daemon off; master_process off; pid pid; {'user root;' if os.geteuid() == 0 else ''} events {{}}"
            f"http {{ access_log off; sendfile on; client_max_body_size 0; {temporary}"
            f"server {{ listen 127.0.0.1:{self.port}; root {self._root}; dav_methods PUT; }} }}"
        )
        return find("nginx"), "-p", self.folder, "-e", "stderr", "-c", "conf"


def serving(folder, files, environment):
    command = *ENVOI, "serve", HERE / "serve_files.py", "--port", 0, "--files", files
    return running(*command, cwd=folder, env=os.environ | environment)


def curl(*arguments):
    return subprocess.run(["curl", "-fsS", "--noproxy", "*", *arguments], check=True, stdout=subprocess.PIPE).stdout


def rate(move):
    os.sync()  # Or it would pay for the writes before it.
    began = time.perf_counter()
    move()
    return SIZE / 1e6 / (time.perf_counter() - began)


def round_trip(label, server, file, through=None):
    """Envoi's client sends the file, the agent copies it, and the client fetches the copy. Gives its URL and a row."""
    servers, copy = [server, *filter(None, [through])], file.with_name("copy.bin")
    before = [megabytes(each.popen.pid) for each in servers]
    command = [sys.executable, HERE / "call_files.py", servers[-1].url, file, copy]
    client = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if not filecmp.cmp(file, copy, shallow=False):
        sys.exit(f"{label}: the file came back changed")
    copy.unlink()
    growth = [megabytes(each.popen.pid, "VmHWM") - was for each, was in zip(servers, before, strict=True)]
    return client["url"], [label, growth[-1], client["growth"], SIZE / 1e6 / client["download_seconds"]]


def compare(label, ours, theirs, name):
    rates = in_turns(ROUNDS, {"ours": partial(rate, ours), "theirs": partial(rate, theirs)})
    return [f"{label}, beside {name}", median(rates["ours"]), median(rates["theirs"]), 100 * ratio(*rates.values())]


def uploading(server, file):
    return lambda: curl("-X", "POST", "-T", file, f"{server.url}/files:upload?name=in.bin")


def downloading(url):
    return lambda: curl("-o", os.devnull, url)


def in_a_folder(folder, file, nginx):
    """Gives rows for memory, and rows for speed."""
    with serving(folder, "files", {}) as server:
        url, directly = round_trip("In a folder", server, file)

        def put_and_sync():
            curl("-T", file, f"{nginx.url}/put.bin")
            subprocess.run(["sync", folder / "put.bin"], check=True)

        speeds = [
            compare("Download from a folder", downloading(url), downloading(f"{nginx.url}/in.bin"), "nginx"),
            compare("Upload to a folder", uploading(server, file), put_and_sync, "nginx and then an fsync"),
        ]
    with (
        serving(folder, "files", {}) as server,
        serving(folder, "gateway-files", {"REMOTE": server.url}) as gateway,
    ):
        return [directly, round_trip("Through a gateway", server, file, through=gateway)[1]], speeds


def in_s3(folder, file, nginx):
    """Gives the same."""
    with S3() as s3, serving(folder, "s3://bucket/files", s3.environment) as server:
        url, memory = round_trip("In S3", server, file)

        def directly(*options):
            return lambda: s3.curl("/bucket/in.bin", *options).check_returncode()

        return [memory], [
            compare("Upload to S3", uploading(server, file), directly("-T", file), "the S3 server itself"),
            compare("Download from S3", downloading(url), directly("-o", os.devnull), "the S3 server itself"),
            compare("Download from S3", downloading(url), downloading(f"{nginx.url}/in.bin"), "nginx"),
        ]


def measure():
    memory, speeds = [], []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(scratch()))
        file = folder / "in.bin"
        with file.open("wb") as output:
            output.writelines(os.urandom(SIZE // 1000) for _ in range(1000))
        nginx = stack.enter_context(Nginx(folder))
        for place in in_a_folder, in_s3:
            of_memory, of_speed = place(folder, file, nginx)
            memory += of_memory
            speeds += of_speed
    header = ["Files", "Growth of the server, MB", "Of the client, MB", "The client's download, MB/s"]
    yield table("file-memory", header, memory)
    yield table("file-speed", ["Work", "Envoi, MB/s", "The other, MB/s", "Share, %"], speeds)
    yield from (
        Goal(f"{label}: growth of the server or client, MB", max(grown), at_most=100) for label, *grown, _ in memory
    )
    yield from (Goal(f"{label}, % of its speed", share, at_least=50) for label, *_, share in speeds)
