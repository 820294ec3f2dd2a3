import pytest

from support.language import MARKED, SPACED, Speaker, write_language


def make_speaker(factory, tokens):
    folder = factory.mktemp("language")
    write_language(folder, tokens)
    return Speaker(folder, tokens)


@pytest.fixture(scope="session", params=[MARKED, SPACED], ids=["marked ends", "space token"])
def speaker(request, tmp_path_factory):
    return make_speaker(tmp_path_factory, request.param)


@pytest.fixture(scope="session")
def marked(tmp_path_factory):
    return make_speaker(tmp_path_factory, MARKED)
