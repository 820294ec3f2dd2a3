import pytest

from stapes.errors import OptionError
from stapes.search import SearchOptions
from stapes.search.options import Phrase
from support.language import text_of

COMMANDS = ("Turn on", "Turn on the light", "Turn off the light", "Dim")


def heard(speaker, said, **options):
    return text_of(speaker.hear(said, **options).finalize())


def test_a_word_outside_the_lexicon_is_shown_as_the_user_spelt_it(speaker):
    said = "good morning zork to you"
    assert "zork" not in heard(speaker, said)
    assert heard(speaker, said, hotwords=("ZorK",)) == "good morning ZorK to you"


def test_a_given_pronunciation_is_used(speaker):
    hotwords = ("Siobhan Ng /s h i v o n | i n g/",)
    assert heard(speaker, "good shivon ing", hotwords=hotwords) == "good Siobhan Ng"


def test_hotwords_that_are_not_said_change_nothing(speaker):
    said = "the cat sat on the mat"
    assert heard(speaker, said, hotwords=("Zork", "The Cat Flap", "Matt Sat")) == said


def test_the_boost_decides_how_much_evidence_a_hotword_needs(marked):
    outputs = marked.say("good morning to yuu", peak=7)
    found = [heard(marked, outputs, hotwords=("Yuu",), hotword_boost=b) for b in (0, 0.01, 8)]
    assert ["Yuu" in text for text in found] == [False, False, True]
    assert "Yuu" in heard(marked, outputs, hotwords=("Yuu:8",), hotword_boost=0)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("turn on the light", "Turn on the light"),
        ("turn on", "Turn on"),
        ("turn offf the ligt", "Turn off the light"),
        ("dim turn on .......... the light dim", "Dim Turn on the light Dim"),
        ("good morning to you", ""),
        ("good morning turn off the light", "Turn off the light"),
        ("turn off the", ""),
    ],
)
def test_a_closed_list_gives_whole_phrases_or_nothing(speaker, said, expected):
    assert heard(speaker, said, phrases=COMMANDS) == expected


def test_a_forced_cut_does_not_split_a_phrase(marked):
    state = marked.hear("dim turn off the", phrases=COMMANDS)
    assert text_of(state.finalize(settled_only=True)) == "Dim"
    assert text_of(marked.feed(state, marked.say("light")).finalize()) == "Turn off the light"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (" New  York ", (("New", "York"), None, None)),
        ("AC/DC:2.5", (("AC/DC",), None, 2.5)),
        ("at 10:30", (("at", "10:30"), None, None)),
        ("Ng /IH NG/:3", (("Ng",), (("IH", "NG"),), 3.0)),
    ],
)
def test_syntax(written, expected):
    assert Phrase.parse(written) == Phrase(*expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hotwords": ("",)}, "empty"),
        ({"hotwords": ("a\0b",)}, "not printable"),
        ({"hotwords": ("!?",)}, "no words"),
        ({"hotwords": ("a" * 300,)}, "at most 200"),
        ({"hotwords": ("a",) * 1001}, "1000 hotwords"),
        ({"hotwords": ("a " * 90,) * 60}, "5000 words"),
        ({"hotwords": ("cat:-1",)}, "boost"),
        ({"hotword_boost": float("nan")}, "boost"),
        ({"hotwords": ("a b /x/",)}, "one pronunciation for each"),
        ({"hotwords": ("a /QQ/",)}, "a unit that this model lacks"),
        ({"phrases": ("привет",)}, "give its units"),
        ({"phrases": ("a",), "hotwords": ("b",)}, "not both"),
        ({"alternatives": 21}, "alternatives"),
    ],
)
def test_bad_options_are_named(marked, options, message):
    with pytest.raises(OptionError, match=message):
        marked.search.start(SearchOptions(**options))
