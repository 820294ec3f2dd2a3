import pytest

from stapes.errors import OptionError
from stapes.refine import Refiner
from stapes.streams.options import StreamOptions
from support.second_pass import Script, heard, reading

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
    assert [round(call["seconds"]) for call in script.calls[:3]] == [2, 2, 28]
    assert "overloaded" not in refiner.counts


def test_a_fragment_is_heard_after_the_start_of_its_sentence(refiner, script):
    script.readings = [reading("We went."), reading("to the sea.", 2.05)]
    stream = refiner.open()
    stream.submit(heard("we went")).result(PATIENCE)
    assert stream.submit(heard("to the see", 1.55)).result(PATIENCE).text == "To the sea."
    stream.submit(heard("much later", 60)).result(PATIENCE)
    assert [call["prefix"] for call in script.calls[:3]] == ["", "We went", ""]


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
