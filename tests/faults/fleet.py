"""Four servers on one database, and what is done to them. Everything here blocks."""

import contextlib
import json
import os
import signal
import threading
import time
from pathlib import Path

from processes import ENVOI, Process
from services import free_port
from support import ROOT

LEASE = 0.5
_POISONED = 9  # The exit code of a process that a poison task has ended.


class Fleet(contextlib.AbstractContextManager):
    def __init__(self, database, **settings):
        self.ports = [free_port() for _ in range(4)]
        self.source = None  # A folder with another copy of Envoi, for the servers that are started from now on.
        self.poisonings = 0
        self._database = database
        self._servers = {}
        self._locks = {port: threading.Lock() for port in self.ports}
        self._settings = json.dumps({"lease": LEASE, "grace_period": 0.05, **settings})

    def __exit__(self, *_):
        for server in self._servers.values():
            server.kill()

    @property
    def pids(self):
        return [server.popen.pid for server in self._servers.values()]

    def start(self, *ports):
        here = Path(__file__).parent
        paths = os.pathsep.join(map(str, [self.source or ROOT / "src", here.parent]))
        environment = {**os.environ, "SETTINGS": self._settings, "PYTHONPATH": paths}
        for port in ports:
            command = [*ENVOI, "serve", f"{here}/served.py:server", "--store", self._database.url, "--port", port]
            self._servers[port] = Process(command, env=environment)
        for port in ports:
            try:
                self._servers[port].ready()
            except AssertionError:
                if self._servers[port].wait() != _POISONED:
                    raise

    def restart(self, *ports):
        for port in ports:
            self._servers[port].kill()
        self.start(*ports)

    @contextlib.contextmanager
    def only_we_touch(self, *ports):
        """Faults overlap, but a server has one at a time."""
        with contextlib.ExitStack() as stack:
            for port in sorted(ports):
                stack.enter_context(self._locks[port])
            for port in ports:
                self._revive(port)
            yield

    def revive_the_poisoned(self):
        for port, lock in self._locks.items():
            if lock.acquire(blocking=False):
                try:
                    self._revive(port)
                finally:
                    lock.release()

    def pause(self, port, seconds):
        self._servers[port].popen.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._servers[port].popen.send_signal(signal.SIGCONT)

    def terminate(self, port):
        self._servers[port].popen.terminate()
        if self._servers[port].wait() not in (0, _POISONED):
            raise AssertionError(f"A server did not stop cleanly:\n{self._servers[port].log}")
        self.restart(port)

    def _revive(self, port):
        code = self._servers[port].popen.poll()
        if code == _POISONED:
            self.poisonings += 1
            self.restart(port)
        elif code is not None:
            raise AssertionError(f"A server died by itself, with code {code}:\n{self._servers[port].log}")
