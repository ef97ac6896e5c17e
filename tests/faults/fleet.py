"""Three servers on one database, and what is done to them. Everything here blocks."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

from processes import ENVOI, Process
from services import free_port

LEASE = 1.0
FAULTS = "kill", "pause", "database", "terminate", "kill", "pause"


class Fleet(contextlib.AbstractContextManager):
    def __init__(self, database, source=None, **settings):
        """`source` is a folder with another copy of Envoi."""
        self.ports = [free_port() for _ in range(3)]
        self._database = database
        self._servers = {}
        self._environment = {**os.environ, "SETTINGS": json.dumps({"lease": LEASE, "grace_period": 0.05, **settings})}
        if source:
            self._environment["PYTHONPATH"] = str(source)

    def __exit__(self, *_):
        for server in self._servers.values():
            server.kill()

    @property
    def pids(self):
        return [server.popen.pid for server in self._servers.values()]

    def start(self, *ports):
        target = f"{Path(__file__).with_name('agent.py')}:server"
        for port in ports:
            command = [*ENVOI, "serve", target, "--store", self._database.url, "--port", port]
            self._servers[port] = Process(command, env=self._environment)
        for port in ports:
            self._servers[port].ready()

    def kill(self, *ports):
        for port in ports:
            self._servers[port].kill()
        self.start(*ports)

    def inflict(self, fault, chance):
        port = chance.choice(self.ports)
        server = self._servers[port]
        if server.popen.poll() is not None:
            raise AssertionError(f"A server died by itself:\n{server.log}")
        if fault == "pause":  # mostly for longer than its lease
            server.popen.send_signal(signal.SIGSTOP)
            time.sleep(chance.uniform(0.8, 2.5) * LEASE)
            server.popen.send_signal(signal.SIGCONT)
        elif fault == "database":
            self._database.crash(self)
        else:
            if fault == "terminate":
                server.popen.terminate()
                server.wait()
            self.kill(port)
