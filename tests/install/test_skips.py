"""Where everything is installed, as under .ci/run, a test that is skipped has failed."""

import os
import shutil
import subprocess
import sys

import pytest

from support.tools import ROOT

TESTS = """
import pytest

def test_download(): pytest.skip("needs the hub")

@pytest.mark.parametrize("case", [])
def test_vectors(case): pass

@pytest.mark.skipif(True, reason="needs a GPU")
def test_cuda(): pass
"""


@pytest.mark.parametrize(
    ("required", "summary"), [("", "4 skipped in"), ("1", "1 failed, 1 skipped, 2 errors in")]
)
def test_only_missing_hardware_excuses_a_skip(required, summary, tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('not_there')")
    variables = {"STAPES_TEST_REQUIRE_TOOLS": required, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1].startswith(summary), done.stdout
