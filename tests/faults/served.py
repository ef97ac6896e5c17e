"""What each of the fleet's processes serves. Its settings come from the environment, as JSON."""

import json
import os

import envoi
from faults import agent

worker = agent.make()
worker.on_cancel(agent.crash_if_poisoned)
server = envoi.Server(worker, allow_webhooks_to=["127.0.0.1"], **json.loads(os.environ["SETTINGS"]))
