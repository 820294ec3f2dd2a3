"""With the real whisper-tiny, which is downloaded once."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from stapes import Recognizer
from stapes.cli import main
from stapes.enrich.refine.models import prepare
from stapes.enrich.refine.whisper import log_mel, mel_filters
from stapes.errors import DeviceError, ModelError, OptionError
from stapes.refine import Refiner
from stapes.text.scoring import score
from support.server import Server

TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tiny():
    try:
        return prepare(TINY)
    except ModelError as error:
        if "fetching it failed" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def refining(tiny):
    recognizer = Recognizer(threads=1, refine=TINY)
    yield recognizer
    recognizer.refiner.close()


@pytest.fixture(scope="module")
def refined(refining, sample_path):
    return refining.transcribe(sample_path)


@pytest.mark.parametrize("bins", [80, 128])
def test_features_equal_those_of_transformers(sample_audio, bins):
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(feature_size=bins)
    expected = extractor(sample_audio.copy(), sampling_rate=16000).input_features[0]
    np.testing.assert_allclose(log_mel(sample_audio, mel_filters(bins)), expected, atol=1e-3)


def test_the_library_gives_publishable_text(refined, recognizer, sample_path, sample_text):
    assert all(final.refined and final.audio is None for final in refined.utterances)
    assert score(sample_text, refined.text).rate < 0.15
    assert (refined.text[0], refined.text[-1]) == ("H", ".")
    first = {(w.word, w.start, w.end) for w in recognizer.transcribe(sample_path).words}
    assert len(first & {(w.word, w.start, w.end) for w in refined.words}) >= 5


def test_a_call_can_opt_out(refining, recognizer, sample_path):
    assert refining.transcribe(sample_path, refine=False) == recognizer.transcribe(sample_path)
    with pytest.raises(OptionError, match="refine=True needs"):
        recognizer.transcribe(sample_path, refine=True)


def test_the_command_takes_a_converted_folder(tiny, refined, capsys):
    assert (
        main(["transcribe", "--sample", "--refine", str(tiny), "--threads", "1", "-f", "json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["text"] == refined.text
    assert all(utterance["refined"] for utterance in result["utterances"])


def test_the_server_refines_streams_and_uploads(
    tiny, refined, sample_pcm, sample_path, sample_text
):
    with Server("--refine", TINY, "--refine-threads", 1) as server:
        messages = server.stream(sample_pcm)
        opted_out = server.stream(sample_pcm, refine="false")
        upload = httpx.post(
            f"{server.http}/v1/transcribe",
            content=sample_path.read_bytes(),
            timeout=120,
            trust_env=False,
        )
    finals = [message for message in messages if message["type"] == "final"]
    assert all(final["refined"] for final in finals)
    assert score(sample_text, " ".join(final["text"] for final in finals)).rate < 0.15
    assert {"partial", "done"} < {message["type"] for message in messages}
    assert all(message["text"].islower() for message in opted_out if message["type"] == "final")
    assert upload.json()["text"] == refined.text


def test_a_folder_is_converted_once_and_without_pytorch(tiny, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    source = Path(hf_hub_download(TINY, "model.safetensors")).parent
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    converted = prepare(source)
    assert (converted / "model.bin").read_bytes() == (tiny / "model.bin").read_bytes()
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
        prepare(TINY)


def test_unusable_settings_name_the_cause(tiny, monkeypatch):
    with pytest.raises(OptionError, match="language 'xx'"):
        Refiner(tiny, language="xx")
    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 0)
    with pytest.raises(DeviceError, match="no CUDA device"):
        Refiner(tiny, device="cuda")
