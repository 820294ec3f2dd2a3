"""What release 0.1.0 wrote, stored by `record.py`. Never remake these files: they must open for
ever."""

import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def stored():
    return Path(__file__).parent / "0.1.0"


@pytest.fixture(scope="session")
def results(stored):
    """What that release gave when it went on from each stored file."""
    return json.loads((stored / "results.json").read_text())


@pytest.fixture(scope="session")
def server():
    """Started as the one that signed the snapshots was, with one more key."""
    from support.server import SECRET, Server

    own = Path(__file__).parents[1] / "core" / "version_1" / "beam"
    models = "--model", "embedded", "--model", f"own={own}", "--precision", "float32"
    with Server(*models, "--secret", SECRET, "--api-key", "first", "--api-key", "new") as server:
        yield server
