import asyncio
import json
import os
import uuid

import pytest
import services
from filing import Bucket, Folder
from processes import ENVOI, Process
from support import ROOT


@pytest.fixture(scope="session")
def s3():
    with services.S3() as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "files")


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return Bucket(f"s3://bucket/{uuid.uuid4().hex}", s3)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(start, connect, folder):
    """A server with a folder for files, and a client for it."""

    async def serve(agent, **settings):
        server = await start(agent, **{"files": folder.setting, **settings})
        return server, connect(server.url)

    return serve


@pytest.fixture
def studio(cleanup, tmp_path):
    """Runs tests/peers/studio.py through `envoi serve`, in the test's folder."""

    async def studio(*options, port=0, **settings):
        environment = {**os.environ, "SETTINGS": json.dumps({"lease": 1, **settings})}
        command = [*ENVOI, "serve", f"{ROOT}/tests/peers/studio.py:server", "--port", port, *options]
        process = Process(command, cwd=tmp_path, env=environment)
        cleanup.callback(process.kill)
        return await asyncio.to_thread(process.ready)

    return studio
