"""Programs and files from outside Python, which a test needs and a machine may lack."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(found, what):
    """Skips without it, or fails where STAPES_TEST_REQUIRE_TOOLS says that all is installed."""
    if not found:
        stop = pytest.fail if os.environ.get("STAPES_TEST_REQUIRE_TOOLS") else pytest.skip
        stop(f"needs {what}")
    return found
