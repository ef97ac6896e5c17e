"""Earlier versions of Envoi, taken from this repository's history."""

import subprocess
import tarfile
from pathlib import Path

import pytest

FORMAT_1 = "ece64e3"


def source_of(commit, folder):
    """A folder to put on PYTHONPATH."""
    archive = Path(folder, f"{commit}.tar")
    done = subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=Path(__file__).parent.parent)
    if done.returncode:
        pytest.skip(f"This clone's history does not have {commit}")
    with tarfile.open(archive) as files:
        files.extractall(Path(folder, commit), filter="data")
    return Path(folder, commit, "src")
