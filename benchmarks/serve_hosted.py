"""The benchmark's agent for other ASGI servers, with the settings that `envoi serve` would give it."""

import gc
import sys

from serve_envoi import agent

import envoi

gc.set_threshold(10_000)
sys.setswitchinterval(0.0002)
server = envoi.Server(agent, store="sqlite:///tasks.db", files="files")
