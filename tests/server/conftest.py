"""One server with three tiny models, whose nonsense changes with any slip in the audio."""

import pytest

from stapes import Recognizer
from support.bundles import tiny_bundle
from support.server import SECRET, Server


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_bundle(folder / "letters", name="letters")
    tiny_bundle(folder / "other", name="other", seed=1)
    tiny_bundle(folder / "raw", name="raw", raw=True)
    tiny_bundle(folder / "both-ways", name="both-ways", bidirectional=True)
    return folder


@pytest.fixture(scope="session")
def letters(models):
    return Recognizer(models / "letters", threads=1)


@pytest.fixture(scope="session")
def start(models):
    """Starts a server of the `letters` model."""

    def start(*flags, **keywords):
        return Server("--model", models / "letters", "--secret", SECRET, *flags, **keywords)

    return start


@pytest.fixture(scope="session")
def server(start, models):
    others = [f"second={models / 'other'}", models / "raw", models / "both-ways"]
    with start("--snapshot-seconds", 1, *(f"--model={other}" for other in others)) as running:
        yield running
