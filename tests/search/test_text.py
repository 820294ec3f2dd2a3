import importlib
from pathlib import Path

import numpy as np
import pytest

from stapes.language.building.letter_to_sound_training import train_letter_to_sound
from stapes.language.letter_to_sound import LetterToSound
from stapes.language.text import Tokenizer, spoken_words

RECIPE = Path(__file__).parents[2] / "models" / "recipes" / "english"


def written(tokenizer, tokens):
    return " ".join(tokenizer.words[token] for token in tokens).replace("</s>", "|")


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Mr. O\u2019Neil's café-bar", "mister o'neil's cafe bar"),
        (
            "1905, 1900, 2004, 2019",
            "nineteen oh five nineteen hundred two thousand four twenty nineteen",
        ),
        (
            "12,345 or 3.14%",
            "twelve thousand three hundred forty five or three point one four percent",
        ),
        ("the 1960s, the 20th and 21st", "the nineteen sixties the twentieth and twenty first"),
        ("$5 million, £1", "five million dollars one pound"),
        ("May 3 or 2 June at 9:05", "may third or second of june at nine oh five"),
        ("B-52 & 007", "b fifty two and zero zero seven"),
    ],
)
def test_english_is_read_aloud(text, spoken):
    assert spoken_words(text) == spoken.split()


def test_other_languages_keep_their_letters_and_marks():
    text = "L'e\u0301té, 12 Straße! हिन्दी"
    assert spoken_words(text, english=False) == ["l'été", "12", "straße", "हिन्दी"]


def test_sentences_end_at_stops_and_lines_but_not_at_titles():
    tokenizer = Tokenizer()
    tokens = tokenizer.encode('\n"Dr. J. Doe left." Why?!\n\nNo stop\n...')
    assert written(tokenizer, tokens) == "doctor j doe left | why | no stop |"


def test_the_recipe_keeps_evaluation_text_out(monkeypatch):
    monkeypatch.syspath_prepend(RECIPE)
    lines = [
        "ONE DAY MISTER FOX RAN OVER THE HILL AND FAR AWAY",
        "Be quick now.",
        "The end.",
        "It rained in 1905.",
    ]
    documents = [
        "A tale. One day, Mr. Fox ran. Over the hill and far he went.",
        "Be quick! Be quick now. They say it rained in nineteen oh five too. The end.",
        "One day Mister Fox ran over the hill and fell.",
    ]
    tokenizer = Tokenizer()
    exclusion = importlib.import_module("text_exclusion").Exclusion(lines, tokenizer)
    kept = exclusion.filtered([tokenizer.encode(text) for text in documents])
    assert written(tokenizer, kept) == (
        "be quick | the end | one day mister fox ran over the hill and fell |"
    )


def test_letter_to_sound_learns_silent_letters_double_phones_and_context(tmp_path):
    def pronounce(word):
        sounds = word.replace("x", "ks").replace("h", "").replace("ci", "si").replace("c", "k")
        return tuple(sounds.upper())

    random = np.random.default_rng(0)
    words = {"".join(random.choice(list("aichxt"), random.integers(3, 8))) for _ in range(1500)}
    words = sorted(word for word in words if "ch" not in word and pronounce(word))
    examples = [(word, pronounce(word)) for index, word in enumerate(words) if index % 10]
    (tmp_path / "rules").write_bytes(train_letter_to_sound(examples, 5000))
    rules = LetterToSound(tmp_path / "rules")
    assert np.mean([rules.guess(word) == [pronounce(word)] for word in words[::10]]) > 0.95
    assert rules.guess("taz") == rules.guess("") == rules.guess("a" * 49) == []


def test_only_latin_letters_lose_their_marks():
    assert spoken_words("Vie\u0323\u0302t グ мой") == ["viet", "グ", "мой"]


def test_money_with_a_short_scale():
    assert (
        " ".join(spoken_words("$5M or £2.5bn"))
        == "five million dollars or two point five billion pounds"
    )
