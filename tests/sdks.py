"""The programs in tests/peers, which are written with other SDKs."""

import os
import sys

import pytest
from support import ROOT

PEERS = ROOT / "tests/peers"
PYTHON_03 = ROOT / ".venv/peers/python/bin/python"
NODE_MODULES = ROOT / ".venv/peers/node/node_modules"
ENVIRONMENT = {**os.environ, "NODE_PATH": str(NODE_MODULES)}


def program(sdk, role):
    runner, needs, name = {
        "a2a-sdk 1": (sys.executable, PEERS, f"a2a_sdk_{role}.py"),
        "a2a-sdk 0.3": (PYTHON_03, PYTHON_03, f"a2a_sdk_03_{role}.py"),
        "OxyGent": (PYTHON_03, PYTHON_03, f"oxygent_{role}.py"),
        "@a2a-js/sdk": ("node", NODE_MODULES, f"js_{role}.cjs"),
    }[sdk]
    if not needs.exists():
        pytest.skip(f"{sdk} is not installed. scripts/setup-peers installs it; the one for Node needs npm.")
    return runner, PEERS / name
