import functools
import shutil

import pytest


@pytest.fixture(scope="session")
def families():
    """Imported late, as it needs PyTorch."""
    from support import families

    return families


@pytest.fixture(scope="session")
def folder_of(families, tmp_path_factory):
    """A family's folder, made once. With `twins` it has int8 files too."""

    @functools.cache
    def make(name, twins=False):
        folder = tmp_path_factory.mktemp("family") / name
        if twins:
            return families.add_int8_twins(shutil.copytree(make(name), folder))
        return families.write_family(name, folder)

    return make


@pytest.fixture(scope="session")
def family_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def private_cache(family_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(family_cache))
