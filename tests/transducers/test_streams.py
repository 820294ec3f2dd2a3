"""A transducer keeps the invariants of every stream."""

import numpy as np
import pytest

from stapes import Recognizer
from stapes.events import Final
from stapes.search import SearchOptions, SearchSource, load_search
from stapes_export.verify import open_session, run_steps

OPTIONS = [{}, {"hotwords": ("tea", "a note:3"), "alternatives": 3}]
each_search = pytest.mark.parametrize("options", OPTIONS, ids=["greedy", "beam"])


@pytest.fixture(scope="module")
def transducer(bundle):
    return Recognizer(bundle, threads=1)


def finals(events):
    return [event for event in events if isinstance(event, Final)]


@each_search
def test_pieces_and_snapshots_change_nothing(transducer, sample_pcm, options):
    options = options | {"max_utterance_ms": 2000}
    stream = transducer.stream(**options)
    expected = finals(stream.accept(sample_pcm) + stream.finish())
    assert len(expected) > 2
    stream, events = transducer.stream(**options), []
    for start in range(0, len(sample_pcm), 4097):
        events += stream.accept(sample_pcm[start : start + 4097])
        stream = transducer.restore(stream.snapshot())
    assert finals(events + stream.finish()) == expected


@each_search
def test_a_flush_repeats_nothing(transducer, speech, options):
    stream, middle = transducer.stream(**options), len(speech) // 2
    events = stream.accept(speech[:middle]) + stream.flush()
    assert finals(events)
    events += stream.accept(speech[middle:]) + stream.finish()
    words = [word for final in finals(events) for word in final.words]
    assert all(a.end <= b.start for a, b in zip(words, words[1:], strict=False))  # noqa: RUF007
    assert abs(len(words) - len(transducer.transcribe(speech, **options).words)) <= 3


def test_a_hotword_brings_a_lesser_reading_forward(transducer, speech):
    options = {"endpoint_ms": 0, "alternatives": 4}
    (final,) = transducer.transcribe(speech[:32000], **options).utterances
    word = min(set(final.alternatives[1].text.split()) - set(final.text.split()))
    assert word in transducer.transcribe(speech[:32000], hotwords=[word], **options).text.split()


def test_neighbours_change_no_bit(bundle, features):
    search = load_search(SearchSource(bundle.manifest.search, bundle.tokens, 0.04, bundle.folder))
    session, inputs = open_session(bundle, "int8"), [features[37 * n :][:200] for n in range(7)]
    options = [SearchOptions(**OPTIONS[n % 2]) for n in range(7)]
    spans = np.int32([[n % 3, 48 - 2 * n] for n in range(7)])
    together = [search.start(entry) for entry in options]
    search.advance(together, np.stack(run_steps(session, bundle.manifest, inputs)), spans)
    for n, state in enumerate(together):
        alone, encoded = search.start(options[n]), run_steps(session, bundle.manifest, [inputs[n]])
        search.advance([alone], np.stack(encoded), spans[n : n + 1])
        assert alone.text
        assert alone.save() == state.save()  # which holds every score in full


@pytest.mark.parametrize("count", [0, 1, 399, 1500])
def test_audio_shorter_than_one_step(transducer, speech, count):
    transcript = transducer.transcribe(speech[:count])
    assert transcript.duration == pytest.approx(count / 16000, abs=1e-6)
    assert all(word.end <= transcript.duration for word in transcript.words)
