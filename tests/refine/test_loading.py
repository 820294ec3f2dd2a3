"""Fetching, converting and loading Whisper models."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.utils import filter_repo_objects

from stapes.enrich.refine import models
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.whisper import load_cublas
from stapes.errors import ModelError, StapesError
from stapes.refine import Refiner
from support.tools import require
from support.whisper import WHISPER, whisper_folder

SETTINGS = ["config.json", "tokenizer.json"]
FLOAT32 = ["model.fp32-00001-of-00002.safetensors", "model.fp32-00002-of-00002.safetensors"]
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
OTHERS = ["flax_model.msgpack", "pytorch_model.bin", "pytorch_model.fp32-00001-of-00002.bin"]


@pytest.fixture(scope="module")
def whisper():
    return whisper_folder()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The names of a repository's files. Those asked for appear, empty, in `downloaded`."""
    files, folder = [], tmp_path / "downloaded"

    def download(name, revision, allow_patterns):
        folder.mkdir(exist_ok=True)
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            (folder / file).touch()
        return str(folder)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return files


@pytest.mark.parametrize(
    ("wanted", "unwanted"),
    [
        (["model.safetensors"], FLOAT32 + OTHERS),
        (SHARDS, FLOAT32 + OTHERS),
        (["pytorch_model.bin"], OTHERS[2:]),
        (FLOAT32, []),
    ],
)
def test_weights_are_fetched_and_read_only_once(wanted, unwanted, hub, tmp_path):
    hub += SETTINGS + wanted + unwanted
    folder = models._download("openai/whisper-large-v3", None)
    assert sorted(path.name for path in folder.iterdir()) == sorted(SETTINGS + wanted)
    for name in unwanted:
        (folder / name).touch()
    assert [path.name for path in models._weights_in(folder)] == wanted


def test_a_hub_model_that_needs_no_conversion_is_asked_for_once(hub, tmp_path, monkeypatch):
    hub += [*SETTINGS, "model.bin"]
    prepare("someone/converted")
    shutil.rmtree(tmp_path / "downloaded")
    folder = prepare("someone/converted")
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert prepare("someone/converted").samefile(folder)


def test_a_converted_hub_model_needs_no_network(whisper, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert prepare(WHISPER) == prepare("base") == whisper


def test_a_folder_is_converted_once_and_without_pytorch(whisper, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    source = Path(hf_hub_download(WHISPER, "model.safetensors")).parent
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    converted = prepare(source)
    assert (converted / "model.bin").read_bytes() == (whisper / "model.bin").read_bytes()
    monkeypatch.setattr(subprocess, "run", None)
    assert prepare(source) == converted


def test_unusable_models_name_the_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(ModelError, match=r"lacks config\.json"):
        prepare(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ModelError, match="'bert' model, not Whisper"):
        prepare(tmp_path)
    assert list((tmp_path / "cache/stapes/whisper").iterdir()) == []
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(ModelError, match="`refine` extra"):
        prepare(WHISPER)


@pytest.mark.parametrize(
    ("name", "cause"), [("model.bin", "cannot load"), ("tokenizer.json", "cannot read")]
)
def test_a_damaged_file_is_the_models_fault(name, cause, whisper, tmp_path):
    for path in whisper.iterdir():
        if path.name == name:
            (tmp_path / name).write_bytes(path.read_bytes()[:5000])
        else:
            (tmp_path / path.name).symlink_to(path)
    with pytest.raises(ModelError, match=cause):
        Refiner(tmp_path)


@pytest.mark.parametrize("changed", ["tokenizers.Tokenizer", "ctranslate2.models.Whisper"])
def test_a_library_that_has_changed_is_not_the_models_fault(changed, whisper, monkeypatch):
    monkeypatch.setattr(changed, object)
    with pytest.raises((AttributeError, TypeError)):
        Refiner(whisper)


def test_a_failure_of_the_converter_is_not_the_models_fault(tmp_path, monkeypatch, capfd):
    for name in SETTINGS:
        (tmp_path / name).write_text("{}")
    (tmp_path / "ctranslate2.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(StapesError, match="the converter failed") as raised:
        prepare(tmp_path)
    assert not isinstance(raised.value, ModelError)
    assert "ctranslate2.specs" in capfd.readouterr().err


def test_cublas_from_its_wheel_is_found_by_name(tmp_path, monkeypatch):
    """A stand-in library, laid out as NVIDIA's wheel has it."""
    compiler = require(sys.platform == "linux" and shutil.which("gcc"), "GCC on Linux")
    library = Path("nvidia/cublas/lib/libcublas.so.12")
    (tmp_path / library.parent).mkdir(parents=True)
    command = [compiler, "-shared", f"-Wl,-soname,{library.name}", "-xc", "-", "-o", library]
    subprocess.run(command, input=b"int stand_in(void) { return 12; }", cwd=tmp_path, check=True)
    wheel = tmp_path / "nvidia_cublas_cu12-12.9.dist-info"
    wheel.mkdir()
    (wheel / "RECORD").write_text(f"{library},,")
    monkeypatch.syspath_prepend(tmp_path)
    load_cublas()
    assert ctypes.CDLL(library.name).stand_in() == 12
