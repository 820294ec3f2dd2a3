"""With the real whisper-base, which is downloaded once."""

import json

import httpx
import numpy as np
import pytest

from stapes import Final, Recognizer
from stapes.cli import main
from stapes.enrich.refine.vocabulary import Vocabulary
from stapes.enrich.refine.whisper import log_mel, mel_filters
from stapes.errors import DeviceError, OptionError
from stapes.refine import Refiner
from stapes.text.scoring import score
from support.server import Server
from support.whisper import WHISPER, whisper_folder


@pytest.fixture(scope="module")
def whisper():
    return whisper_folder()


@pytest.fixture(scope="module")
def refining(whisper):
    recognizer = Recognizer(threads=1, refine=WHISPER)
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


def test_the_command_takes_a_converted_folder(whisper, refined, capsys):
    assert (
        main(["transcribe", "--sample", "--refine", str(whisper), "--threads", "1", "-f", "json"])
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["text"] == refined.text
    assert all(utterance["refined"] for utterance in result["utterances"])


def test_the_server_refines_streams_and_uploads(
    whisper, refined, sample_pcm, sample_path, sample_text
):
    with Server("--refine", WHISPER, "--refine-threads", 1) as server:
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


def test_unusable_settings_name_the_cause(whisper, monkeypatch):
    with pytest.raises(OptionError, match="language 'xx'"):
        Refiner(whisper, language="xx")
    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 0)
    with pytest.raises(DeviceError, match="no CUDA device"):
        Refiner(whisper, device="cuda")


def test_special_tokens_in_a_hotword_are_only_text(whisper):
    vocabulary = Vocabulary(whisper / "tokenizer.json")
    tokens = vocabulary.encode("Zoë <|en|>")
    assert max(tokens) < vocabulary.special("endoftext") < vocabulary.special("en")
    assert vocabulary.decode(tokens) == " Zoë <|en|>"


def test_words_said_one_at_a_time_come_once_each(refining, sample_audio):
    man, silence = sample_audio[37100:45500], np.zeros(32000, np.float32)
    stream, second_pass = refining.stream(keep_audio=True), refining.refiner.open()
    events = stream.accept(np.concatenate([silence, man] * 3)) + stream.finish()
    finals = [second_pass.submit(event).result() for event in events if isinstance(event, Final)]
    assert [(len(final.words), final.refined) for final in finals] == [(1, True)] * 3
