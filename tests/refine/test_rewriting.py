from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stapes.enrich.refine.alignment import timed
from stapes.enrich.refine.rewriting import Rewriter
from stapes.enrich.refine.whisper import Reading
from stapes.events import Word
from support.finals import spoken
from support.second_pass import Script, heard, reading, seconds

SENTENCE = "the cat sat on the mat all day long"


def rewrite(final, *readings, hotwords=()):
    return Rewriter(Script(*readings), hotwords).rewrite([final])[0]


def test_shared_words_keep_their_times_and_gain_confidence():
    first = heard("the cap sat on twenty one mats", 100, confidence=0.6)
    refined = rewrite(first, reading("The cat sat on 21 mats.", confidence=0.5))
    the, cat, sat, _, number, _ = refined.words
    assert (refined.text, refined.refined) == ("The cat sat on 21 mats.", True)
    assert the == Word("The", first.words[0].start, first.words[0].end, 0.8)
    assert the.end <= cat.start < cat.end <= sat.start
    assert cat.confidence == 0.5
    assert (number.start, number.end) == (first.words[4].start, first.words[5].end)


def test_a_poor_first_pass_does_not_veto_a_confident_rewrite():
    first = heard("you | | zoo", confidence=0.5)
    assert rewrite(first, reading("What is the forecast in Kentucky today?")).refined


@pytest.mark.parametrize(
    "bad",
    [
        Reading((), ran_on=True),
        reading(""),
        reading("The cat."),
        reading("The cat sat on the mat," + " the mat," * 5 + " all day long."),
        reading("Please subscribe, you will enjoy our newest videos!", confidence=0.1),
        reading("Please subscribe, you will enjoy our newest videos!", no_speech=0.8),
        reading(" ".join(f"{word}{n}" for n in range(5) for word in SENTENCE.split())),
    ],
    ids=["runs on", "empty", "skips", "loops", "guesses", "doubts speech", "too much"],
)
def test_runaway_or_invented_text_falls_back(bad):
    first = heard(SENTENCE)
    assert rewrite(first, bad) == replace(first, refined=False)


def test_a_doubtful_quick_reading_is_redone_with_care():
    script = Script(
        reading("Go home, go home, go home now.", is_quick=True), reading("Go home now.")
    )
    assert Rewriter(script).rewrite([heard("go home now")])[0].text == "Go home now."
    assert [bool(call.quick_tokens) for call in script.calls] == [True, False]


@pytest.mark.parametrize(
    ("first", "whisper", "final"),
    [
        ("five", "5 5", "5"),
        ("five five", "5 5", "5 5"),
        ("five five", "5 5 5 5 5 5", "5 5"),
        ("oh no", "No? No?", "No?"),
        ("one hundred", "100 100", "100"),
        (
            "well short of breath",
            "Well, short of breath, short of breath, short.",
            "Well, short of breath.",
        ),
    ],
)
def test_words_come_as_often_as_they_were_said(first, whisper, final):
    assert rewrite(heard(first, confidence=0.7), reading(whisper)).text == final


def test_a_loop_that_ran_on_needs_no_second_reading():
    script = Script(reading("Stop. " * 9, ran_on=True, is_quick=True))
    (refined,) = Rewriter(script).rewrite([first := heard("stop")])
    assert (refined.text, refined.start, len(script.calls)) == ("Stop.", first.start, 1)


@pytest.mark.parametrize(
    ("first", "whisper", "confidence", "final"),
    [
        ("it is two hundred forty nine dollars", "It is $240.9.", 0.8, "It is $249."),
        ("it is two hundred forty nine dollars", "It is $2.49.", 0.95, "It is $249."),
        (
            "they spent about three billion",
            "They spent about 3.",
            0.95,
            "They spent about 3 billion.",
        ),
        ("they met at noon", "They met at Newton.", 0.3, "They met at noon."),
        ("they met at new ten", "They met at Newton.", 0.9, "They met at Newton."),
        ("so that is all i know", "So that is all.", 0.9, "So that is all I know."),
        ("five", "Bye.", 0.6, "5."),
        ("and how are you", "How are you?", 0.9, "And how are you?"),
        ("one zero zero six", "1,006", 0.9, "1006"),
        ("the pin is four two two nine", "The PIN is 429.", 0.8, "The PIN is 4229."),
        ("um i i think so", "I think so.", 0.9, "I think so."),
    ],
)
def test_what_the_first_pass_is_sure_of_stays(first, whisper, confidence, final):
    said = reading(whisper, confidence=confidence)
    assert rewrite(heard(first, confidence=0.95), said).text == final
    assert rewrite(heard(first, confidence=0.6), said).text == whisper


@pytest.mark.parametrize(("whisper", "final"), [(0.6, "gotten"), (0.75, "gone")])
def test_a_fairly_sure_word_stays_only_with_a_clear_lead(whisper, final):
    said = reading("It has gone worse.", confidence=whisper)
    refined = rewrite(heard("it has gotten worse", confidence=0.85), said)
    assert refined.text == f"It has {final} worse."


def test_a_quick_reading_far_from_the_first_pass_is_redone_with_care():
    script = Script(reading("For help.", is_quick=True), reading("Or out?"))
    assert Rewriter(script).rewrite([heard("or out", confidence=0.6)])[0].text == "Or out?"


def test_digits_that_run_together_in_a_window_go_back_to_their_finals():
    finals = [
        heard(word, 3 * n, confidence=0.6) for n, word in enumerate(["four", "five", "three"])
    ]
    script = Script(reading("453."), *map(reading, "453"))
    assert [result.text for result in Rewriter(script).rewrite(finals)] == ["4", "5", "3"]


def test_without_a_first_pass_whisper_decides():
    piece = replace(heard("x " * 20), text="", words=())
    assert rewrite(piece, reading("No, no, gracias.")).text == "No, no, gracias."
    assert rewrite(piece, reading("Gracias.", no_speech=0.8, confidence=0.2)) is None
    full, half = reading("uno dos", ran_on=True), reading("Hola.")
    assert rewrite(piece, full, half).text == "Hola. Hola."


def test_real_repetition_is_kept():
    assert rewrite(heard("no no no no no"), reading("No, no, no, no, no!")).refined


@pytest.mark.parametrize("level", [0, 0.05])
def test_silence_and_hiss_never_reach_the_model(level):
    first, script = heard("the"), Script()
    first.audio.samples[:] = np.random.default_rng(0).normal(0, level, len(first.audio.samples))
    assert Rewriter(script).rewrite([first]) == [None]
    assert script.calls == []


def test_a_stray_word_that_whisper_takes_for_noise_is_dropped():
    assert rewrite(heard("the", confidence=0.4), reading("you", no_speech=0.8)) is None


def test_hotwords_prompt_the_model_and_outlast_its_spelling():
    script = Script(reading("We run Cuber Netties. Yes."))
    rewriter = Rewriter(script, [("Kubernetes",), ("New", "York")])
    (refined,) = rewriter.rewrite([heard("we run Kubernetes yes")])
    assert script.calls[0].hints == "Kubernetes, New York."
    assert refined.text == "We run Kubernetes. Yes."


def test_packed_finals_get_their_own_words_and_a_skipped_one_is_redone():
    finals = [heard("good morning", 0), heard(SENTENCE, 60), heard("good night", 500)]
    last_start = sum(len(final.audio.samples) for final in finals[:2]) / 16000 + 0.5
    window = Reading([*reading("Good morning.").words, *reading("Good night!", last_start).words])
    script = Script(window, reading(SENTENCE.upper()))
    results = Rewriter(script).rewrite(finals)
    assert [r.text for r in results] == ["Good morning.", SENTENCE.upper(), "Good night!"]
    assert [r.start for r in results] == [final.start for final in finals]
    assert [call.context for call in script.calls] == ["", "Good morning."]


def test_a_last_word_that_takes_in_the_pause_stays_in_its_utterance():
    finals = [heard("so have i", 0), heard("good night", 60)]
    *words, last = reading("So have I.").words
    window = [*words, replace(last, end=2.3), *reading("Good night.", 2.35).words]
    results = Rewriter(Script(Reading(window))).rewrite(finals)
    assert [result.text for result in results] == ["So have I.", "Good night."]


def test_an_utterance_longer_than_the_window_is_read_in_halves():
    half = " ".join(f"w{n}" for n in range(60))
    script = Script(reading(half.upper()))
    (refined,) = Rewriter(script).rewrite([heard(f"{half} | {half}")])
    assert refined.text == f"{half} {half}".upper()
    assert [seconds(call) < 30 for call in script.calls] == [True, True]


WORDS = st.lists(st.sampled_from(["a", "b", "two", "2", "c!"]), min_size=1, max_size=8)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(WORDS, WORDS, st.floats(-2, 3))
def test_times_are_in_order_and_inside_the_clip(first, second, shift):
    first = spoken(" ".join(first), 0.5)
    words = timed(spoken(" ".join(second), shift).words, first.words, 0, first.end)
    times = [time for word in words for time in (word.start, word.end)]
    assert [word.word for word in words] == second
    assert [0, *times, first.end] == sorted([0, *times, first.end])
    assert all(word.start < word.end for word in words)
