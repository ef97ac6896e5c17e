"""Moves a file of 1 GB in and out, through a folder and through S3. Exits with 1 if a target is missed."""

import contextlib
import filecmp
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import HERE, megabytes, scratch, verdict

sys.path.append(str(HERE.parent / "tests"))
from processes import ENVOI, running
from services import S3, Service, find

SIZE = 1_000_000_000
ROUNDS = 5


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


def rates(**moves):
    """In MB a second. They take turns, since the machine's speed drifts."""
    rounds = [{name: rate(move) for name, move in moves.items()} for _ in range(ROUNDS)]
    return {name: median(each[name] for each in rounds) for name in moves}


def round_trip(label, server, file, through=None):
    """Envoi's client sends the file, the agent copies it, and the client fetches the copy."""
    servers, copy = [server, *filter(None, [through])], file.with_name("copy.bin")
    before = [megabytes(each.popen.pid, "VmRSS") for each in servers]
    command = [sys.executable, HERE / "call_files.py", servers[-1].url, file, copy]
    client = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if not filecmp.cmp(file, copy, shallow=False):
        sys.exit(f"{label}: the file came back changed")
    copy.unlink()
    growth = [megabytes(each.popen.pid, "VmHWM") - was for each, was in zip(servers, before, strict=True)]
    print(f"{label}: Envoi's client downloads {SIZE / 1e6 / client['download_seconds']:,.0f} MB/s")
    met = [verdict(f"{label}: growth of the {'gateway' if through else 'server'}, MB", growth[-1], at_most=100)]
    return client["url"], all([*met, verdict(f"{label}: growth of the client, MB", client["growth"], at_most=100)])


def compare(label, ours, theirs, name):
    figures = rates(ours=ours, theirs=theirs)
    print(f"{label}: Envoi {figures['ours']:,.0f} MB/s, {name} {figures['theirs']:,.0f} MB/s")
    return figures["ours"] / figures["theirs"]


def uploading(server, file):
    return lambda: curl("-X", "POST", "-T", file, f"{server.url}/files:upload?name=in.bin")


def downloading(url):
    return lambda: curl("-o", os.devnull, url)


def in_a_folder(folder, file, nginx):
    with serving(folder, "files", {}) as server:
        url, met = round_trip("Folder", server, file)
        ratio = compare("Folder, down", downloading(url), downloading(f"{nginx.url}/in.bin"), "nginx")
        met &= verdict("Folder: downloads, % of nginx's speed", 100 * ratio, at_least=50)

        def put_and_sync():
            curl("-T", file, f"{nginx.url}/put.bin")
            subprocess.run(["sync", folder / "put.bin"], check=True)

        ratio = compare("Folder, up", uploading(server, file), put_and_sync, "nginx and then fsync")
        met &= verdict("Folder: uploads, % of nginx's speed", 100 * ratio, at_least=50)
    with (
        serving(folder, "files", {}) as server,
        serving(folder, "gateway-files", {"REMOTE": server.url}) as gateway,
    ):
        return met & round_trip("Gateway", server, file, through=gateway)[1]


def in_s3(folder, file, nginx):
    with S3() as s3, serving(folder, "s3://bucket/files", s3.environment) as server:
        url, met = round_trip("S3", server, file)

        def directly(*options):
            return lambda: s3.curl("/bucket/in.bin", *options).check_returncode()

        ratio = compare("S3, up", uploading(server, file), directly("-T", file), "the S3 server itself")
        met &= verdict("S3: uploads, % of the S3 server's speed", 100 * ratio, at_least=50)
        ratio = compare("S3, down", downloading(url), directly("-o", os.devnull), "the S3 server itself")
        met &= verdict("S3: downloads, % of the S3 server's speed", 100 * ratio, at_least=50)
        ratio = compare("S3, down", downloading(url), downloading(f"{nginx.url}/in.bin"), "nginx")
        return met & verdict("S3: downloads, % of nginx's speed", 100 * ratio, at_least=50)


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(scratch()))
        file = folder / "in.bin"
        with file.open("wb") as output:
            output.writelines(os.urandom(SIZE // 1000) for _ in range(1000))
        nginx = stack.enter_context(Nginx(folder))
        return all([in_a_folder(folder, file, nginx), in_s3(folder, file, nginx)])


if __name__ == "__main__":
    sys.exit(not main())
