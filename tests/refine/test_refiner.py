import math
from dataclasses import replace

import pytest

from stapes.errors import OptionError, StapesError
from stapes.refine import Refiner
from stapes.streams.options import StreamOptions
from support.second_pass import Script, heard, reading, seconds

PATIENCE = 120


@pytest.fixture
def script():
    return Script(reading("Hello, there!"))


@pytest.fixture
def refiner(script):
    with Refiner(script, threads=1, queue=2) as refiner:
        yield refiner
        script.go.set()


def occupy(refiner, script):
    script.go.clear()
    future = refiner.open().submit(heard("hello there"))
    assert script.entered.wait(PATIENCE)
    return future


def test_under_overload_a_final_goes_out_at_once_and_says_so(refiner, script):
    first = occupy(refiner, script)
    *queued, refused = [refiner.open().submit(heard("hello there")) for _ in range(3)]
    skipped = refused.result(0)
    assert (skipped.text, skipped.refined, skipped.audio) == ("Hello there.", False, None)
    script.go.set()
    assert {future.result(PATIENCE).text for future in (first, *queued)} == {"Hello, there!"}
    assert refiner.counts == {"refined": 3, "overloaded": 1}


def test_the_open_sentence_moves_with_a_saved_second_pass(refiner, script):
    script.readings = [reading("Hello there,"), reading("hello there.")]
    script.go.clear()
    first = refiner.open()
    first.submit(heard("hello there"))
    saved = first.save()
    assert not saved.done()
    script.go.set()
    moved, fresh = refiner.open(saved=saved.result(PATIENCE)), refiner.open()
    texts = [each.submit(heard("hello there")).result(PATIENCE).text for each in (moved, fresh)]
    assert texts == ["hello there.", "Hello there."]


def test_one_fast_stream_cannot_fill_the_queue(refiner, script):
    occupy(refiner, script)
    fast = refiner.open()
    for start in range(0, 100, 25):
        fast.submit(heard("hello " * 70, start))
    assert not refiner.open().submit(heard("hello there")).done()


def test_files_fill_windows_wait_their_turn_and_are_never_skipped(refiner, script):
    occupy(refiner, script)
    file = refiner.open(live=False)
    futures = [file.submit(heard("hello " * 20, 10 * number)) for number in range(16)]
    assert (refiner.queued, file.bottleneck) == (3, futures[3])
    file.flush()
    live = refiner.open().submit(heard("hello there"))
    assert not any(future.done() for future in futures)
    script.go.set()
    assert live.result(PATIENCE).refined
    futures[-1].result(PATIENCE)
    assert [round(seconds(call)) for call in script.calls[:3]] == [1, 1, 28]
    assert "overloaded" not in refiner.counts


def test_at_its_deadline_a_final_goes_out_as_the_first_pass(refiner, script):
    script.go.clear()
    stream, other = refiner.open(), refiner.open()
    under_way = stream.submit(heard("hello there"), deadline=math.inf)
    assert script.entered.wait(PATIENCE)
    waiting = other.submit(heard("hello there"), deadline=PATIENCE)
    late = stream.submit(heard("good night"), deadline=0.01).result(PATIENCE)
    assert (late.text.lower(), late.refined) == ("good night.", False)
    assert (under_way.result(0).refined, waiting.done(), stream.late) == (False, False, 2)
    script.go.set()
    assert waiting.result(PATIENCE).refined
    assert (refiner.counts, len(script.calls)) == ({"late": 2, "refined": 1}, 2)


def test_a_fast_senders_finals_are_never_skipped(refiner, script):
    occupy(refiner, script)
    fast = refiner.open()
    futures = [fast.submit(heard("hello there"), deadline=math.inf) for _ in range(5)]
    script.go.set()
    assert all(future.result(PATIENCE).refined for future in futures)


def test_with_no_first_pass_a_final_waits_and_a_failure_is_told(refiner, script):
    script.readings = [reading("Hola."), RuntimeError("out of memory")]
    piece, stream = (
        replace(heard("x"), text="", words=()),
        refiner.open(StreamOptions(language="es")),
    )
    assert stream.submit(piece, deadline=0).result(PATIENCE).text == "Hola."
    with pytest.raises(StapesError, match="second pass failed"):
        stream.submit(piece).result(PATIENCE)
    assert script.calls[0].language == "es"


def test_it_follows_a_stream_that_is_configured(refiner, script, recognizer, sample_pcm):
    options = refiner.options_for(StreamOptions(phrases=["young man"]), "en", live=True)
    stream, second_pass, refined = recognizer.stream(options), refiner.open(options), []
    script.readings = [reading("He was not an ill-disposed young man.")]
    for changes in ({}, {"hotwords": ["Kubernetes"]}, {"phrases": ["young man"]}):
        stream.configure(**changes)
        *_, final = stream.accept(sample_pcm[:96000] + bytes(64000))
        refined.append(second_pass.submit(final).result(PATIENCE).refined)
    assert refined == [None, True, None]
    assert [call.hints for call in script.calls] == ["Kubernetes."]


@pytest.mark.parametrize(
    ("default", "spoken", "asked", "heard_as"),
    [
        (None, "en-GB", None, "en"),
        (None, "es-MX", None, "es"),
        ("es", "en", None, "es"),
        ("es", "en", "en-US", "en"),
        ("en", None, "es", "es"),
    ],
)
def test_the_language_is_the_streams_or_the_default_or_the_models(
    script, default, spoken, asked, heard_as
):
    with Refiner(script, threads=1, language=default) as refiner:
        options = refiner.options_for(StreamOptions(language=asked), spoken)
        refiner.open(options).submit(heard("hello there")).result(PATIENCE)
    assert script.calls[0].language == heard_as


def test_a_model_in_a_language_that_whisper_lacks_goes_unrefined_unless_a_stream_insists(script):
    with Refiner(script, threads=1, language=None) as refiner:
        assert not refiner.options_for(StreamOptions(), "cy").keep_audio
        with pytest.raises(OptionError, match="language 'cy'"):
            refiner.options_for(StreamOptions(refine=True), "cy")


def test_whisper_is_told_the_text_before_and_hears_only_the_finals_own_audio(refiner, script):
    script.readings = [reading("5."), reading("We went."), reading("to the sea.")]
    stream = refiner.open()
    stream.submit(heard("five")).result(PATIENCE)
    stream.submit(heard("we went")).result(PATIENCE)
    assert stream.submit(heard("to the see", 1.55)).result(PATIENCE).text == "To the sea."
    assert [call.context for call in script.calls] == ["", "", "We went."]
    assert seconds(script.calls[2]) < 2


def test_whispers_fillers_are_left_out_on_request_in_english(refiner, script):
    script.readings = [reading("Um, hello there.")]
    passes = (refiner.open(StreamOptions(fillers=False, language=code)) for code in ("en", "es"))
    texts = [each.submit(heard("hello there")).result(PATIENCE).text for each in passes]
    assert texts == ["Hello there.", "Um, hello there."]


def test_a_failing_model_costs_only_the_rewrite(refiner, script, caplog):
    script.readings.insert(0, RuntimeError("out of memory"))
    assert refiner.open().submit(heard("hello there")).result(PATIENCE).refined is False
    assert refiner.open().submit(heard("hello there")).result(PATIENCE).refined is True
    assert "out of memory" in caplog.text


def test_a_cancelled_stream_frees_its_place(refiner, script):
    occupy(refiner, script)
    stream = refiner.open()
    future = stream.submit(heard("hello there"))
    stream.cancel()
    assert (future.result(0).refined, refiner.queued) == (False, 0)


def test_streams_that_opt_out_or_list_phrases_are_left_alone(refiner):
    assert refiner.wanted(StreamOptions())
    assert not refiner.wanted(StreamOptions(refine=False))
    assert not refiner.wanted(StreamOptions(phrases=["stop"]))
    with pytest.raises(OptionError, match="phrases"):
        refiner.wanted(StreamOptions(phrases=["stop"], refine=True))
