import numpy as np
import pytest

from stapes.bundle import Bundle
from stapes_export.verify import open_session, run_steps


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty folder, as the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def assert_serves():
    """Streams frames through a bundle on both float32 kernels, and compares within 1e-4."""

    def check(folder, frames, expected):
        bundle = Bundle.load(folder)
        for precision in (None, "float32"):
            session = open_session(bundle, precision)
            (found,) = run_steps(session, bundle.manifest, [np.asarray(frames)])
            np.testing.assert_allclose(found, np.asarray(expected), atol=1e-4, rtol=0)

    return check
