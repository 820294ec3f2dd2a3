"""Installs as a user would: in a fresh environment outside the checkout, with no C compiler.

These download the dependencies, so they run only with STAPES_TEST_INSTALL=1.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from unittest import mock

import pytest

from stapes import Recognizer
from stapes.native.ops import instruction_sets
from support.server import Server, transcript
from support.tools import ROOT

pytestmark = pytest.mark.skipif(
    not os.environ.get("STAPES_TEST_INSTALL"), reason="needs STAPES_TEST_INSTALL=1 and PyPI"
)


class Machine:
    """An empty virtual environment, and a PATH with only Git on it."""

    def __init__(self, folder):
        self.folder = folder
        self.scripts = folder / "venv" / "bin"
        self.python = self.scripts / "python"
        (folder / "path").mkdir()
        (folder / "path" / "git").symlink_to(shutil.which("git"))
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("CC", "PYTHONPATH", "VIRTUAL_ENV") and not name.startswith("STAPES_")
        } | {"PATH": str(folder / "path")}
        self.run(sys.executable, "-m", "venv", "--without-pip", "venv")

    def run(self, *command):
        result = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def pip(self, *arguments):
        return self.run(sys.executable, "-m", "pip", "--python", self.python, *arguments)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("machine"))


@pytest.fixture(scope="module")
def sdist(machine):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", machine.folder]
    subprocess.run(command, cwd=ROOT, check=True)
    [path] = machine.folder.glob("*.tar.gz")
    return path


@pytest.fixture(scope="module")
def wheel(machine, sdist):
    machine.pip("wheel", "--no-deps", sdist)
    [path] = machine.folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def sources(machine, sdist):
    with tarfile.open(sdist) as archive:
        archive.extractall(machine.folder / "sources", filter="data")
    [folder] = (machine.folder / "sources").iterdir()
    (folder / "PKG-INFO").unlink()
    return folder


@pytest.fixture
def install(machine):
    yield lambda *what: machine.pip("install", "--no-compile", *what)
    machine.pip("uninstall", "--yes", "stapes")


def assert_recognizes(machine, installed_in, sample_path, sample_pcm):
    stapes = machine.scripts / "stapes"
    facts = json.loads(machine.run(stapes, "info", "--json"))
    assert facts["kernel"] == f"fused int8 {instruction_sets()[0]}"
    assert facts["folder"].startswith(str(installed_in))

    expected = Recognizer(facts["folder"]).transcribe(sample_path).text
    assert expected
    assert machine.run(stapes, "transcribe", "--sample").strip() == expected
    with mock.patch("sys.executable", machine.python), Server() as server:
        messages = server.stream(sample_pcm)
    assert transcript(messages) == expected
    assert any(message["type"] == "partial" for message in messages)


def test_the_wheel_holds_the_packages_and_portable_libraries(wheel):
    assert re.search(r"-py3-none-(?!any)", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        libraries = {name: archive.read(name) for name in names if "libstapes_" in name}
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"stapes", "stapes_models", "stapes_export"}
    assert len(libraries) == len({path.parent for path in ROOT.glob("service/native/*/*.c")})
    if "manylinux" in wheel.name:
        assert "manylinux_2_17_" in wheel.name
        for library in libraries.values():
            assert all(int(minor) <= 17 for minor in re.findall(rb"GLIBC_2\.(\d+)", library))


def test_from_a_wheel(machine, install, wheel, sample_path, sample_pcm):
    install(wheel)
    assert "torch" not in machine.pip("list")
    assert_recognizes(machine, machine.folder / "venv", sample_path, sample_pcm)


def test_from_a_git_url(machine, install, sources, sample_path, sample_pcm):
    git = ["git", "-C", sources, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    machine.run(*git, "init")
    machine.run(*git, "add", ".")
    machine.run(*git, "commit", "--no-gpg-sign", "-m", "Sources")
    install(f"git+{sources.as_uri()}")
    assert_recognizes(machine, machine.folder / "venv", sample_path, sample_pcm)


def test_editable(machine, install, sources, sample_path, sample_pcm):
    install("--editable", sources)
    assert_recognizes(machine, sources, sample_path, sample_pcm)
