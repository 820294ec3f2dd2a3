import pytest

from stapes import Recognizer
from support.streams import babbling_bundle, scripted_bundle


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    return Recognizer(babbling_bundle(tmp_path_factory.mktemp("babbler")), threads=1)


@pytest.fixture(scope="session")
def actor(tmp_path_factory):
    return Recognizer(scripted_bundle(tmp_path_factory.mktemp("actor")), threads=1)


@pytest.fixture(params=["babbler", "recognizer"], ids=["tiny", "embedded"])
def speaker(request):
    """A tiny model with greedy search, and the embedded one with its beam search."""
    return request.getfixturevalue(request.param)
