"""Programs and files from outside Python, which a test needs and a machine may lack."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(found, what):
    """Skips without it. With STAPES_TEST_REQUIRE_TOOLS, `conftest.py` makes that a failure."""
    if not found:
        pytest.skip(f"needs {what}")
    return found
