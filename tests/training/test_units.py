from stapes_models.training.units import WILDCARD, Speller, tokens_for, words_of


def test_words_lose_case_and_punctuation_in_any_script():
    assert words_of("Don\u2019t \u2018go\u2019, <unk>! Café-au-lait; हिन्दी") == [
        "don't", "go", "<unk>", "café", "au", "lait", "हिन्दी",
    ]  # fmt: skip


def test_a_word_ends_in_a_marked_unit():
    tokens = tokens_for(["N", "OW"])
    speller = Speller(tokens, {"known": ["N", "OW", "N"]})
    assert [tokens[i] for i in speller.spell("known")] == ["N", "OW", "N_"]
    assert speller.spell("other") == [WILDCARD]


def test_characters_need_no_lexicon():
    speller = Speller(tokens_for("abknu<>"))
    assert [speller.tokens[i] for i in speller.spell("aba")] == ["a", "b", "a_"]
    assert speller.spell("abc") == speller.spell("<unk>") == [WILDCARD]
