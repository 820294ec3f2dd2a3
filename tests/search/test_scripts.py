"""The text that each kind of vocabulary gives."""

import numpy as np
import pytest

from stapes.events import join_words
from stapes.search import SearchOptions, SearchSource, load_search
from stapes.search.units import writes_bare_words


def spoken(pieces, folder):
    tokens = ["<blk>", *dict.fromkeys(pieces)]
    search = load_search(SearchSource({"kind": "ctc_greedy"}, tokens, 0.04, folder))
    state = search.start(SearchOptions())
    path = [index for piece in pieces for index in (tokens.index(piece), 0)]
    search.advance([state], np.eye(len(tokens), dtype="f4")[None, path], np.int32([[0, len(path)]]))
    return state


def as_bytes(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


@pytest.mark.parametrize(
    ("pieces", "text", "words"),
    [
        (["▁你", "好", "▁世界", "。", "好"], "你好世界。好", 4),
        (["我", "▁LOVE", "▁YOU", "们"], "我 love you 们", 4),
        (["▁", *as_bytes("龘"), "好", *as_bytes("鑫")], "龘好鑫", 3),
        (["▁CAF", *as_bytes("é"), *as_bytes(" "), "S"], "café s", 2),
        (["こん", "にちは", "世", "界", "です"], "こんにちは世界です", 4),
        (["▁안녕", "하세요", "▁세계"], "안녕하세요 세계", 2),
        (["▁ПРИ", "ВЫЧКИ", "▁ЛЮДЕЙ"], "привычки людей", 2),
        (["▁Hello", "▁,", "▁NASA", "▁", ".", "<en-US>"], "Hello, NASA.", 2),
        (["▁ƋţŅ", "▁ƌŋ", "ţ", "▁OK"], "你好 ok", 3),
        (["▁", *as_bytes("ก" * 80)], None, 2),
    ],
    ids="chinese mixed bytes latin-bytes japanese korean capitals written byte-pieces long".split(),  # noqa: SIM905
)
def test_each_script_is_written_its_own_way(pieces, text, words, tmp_path):
    state = spoken(pieces, tmp_path)
    assert len(state.words()) == words
    assert state.text == join_words(word.word for word in state.words())
    assert state.text == text if text else state.text.count("ก") == 80


def test_punctuation_does_not_lengthen_a_word(tmp_path):
    (word,) = spoken(["▁Yes", "."], tmp_path).words()
    assert (word.word, word.end) == ("Yes.", 0.04)


def test_a_model_with_its_own_capitals_or_punctuation_is_told_apart():
    assert writes_bare_words(["<blk>", "▁THE", "'", "."])
    assert not writes_bare_words(["▁The", "▁the"])
    assert not writes_bare_words(["▁the", ",", "."])


def heard(frames, hotwords, folder):
    """Each frame is a token, or the probabilities of a few."""
    shares = [{frame: 1.0} if isinstance(frame, str) else frame for frame in frames]
    tokens = ["<blk>", *sorted({token for share in shares for token in share} - {"<blk>"})]
    scores = np.log([[[share.get(t, 1e-10) for t in tokens] for share in shares]], dtype="f4")
    search = load_search(SearchSource({"kind": "ctc_greedy"}, tokens, 0.04, folder))
    state = search.start(SearchOptions(hotwords=hotwords))
    search.advance([state], scores, np.int32([[0, len(frames)]]))
    return state.finalize().words


E_OR_A = {"e": 0.7, "a": 0.3}


@pytest.mark.parametrize(
    ("frames", "hotword", "plain", "favoured"),
    [
        (["n", E_OR_A, "n", "<blk>", "n"], "nann", "nenn", "nann"),
        (["n", E_OR_A, "n", "n"], "nann", "nen", "nen"),
        (["n", E_OR_A, "n", "s"], "nan", "nens", "nens"),
        (["N", E_OR_A, "n", ",", " ", "s"], "nan", "Nen, s", "Nan, s"),
        (["我", {"泥": 0.7, "你": 0.3}, "好", "吗"], "你好", "我泥好吗", "我你好吗"),
        (["我", "<0xE4>", "<0xBD>", {"<0x9C>": 0.7, "<0xA0>": 0.3}], "你", "我作", "我你"),
        (["こ", {"れ": 0.7, "こ": 0.01, "の": 0.29}, "は"], "この", "これは", "このは"),
    ],
)
def test_ctc_favours_a_whole_hotword(frames, hotword, plain, favoured, tmp_path):
    for hotwords, text in (((), plain), ((hotword,), favoured)):
        assert join_words(word.word for word in heard(frames, hotwords, tmp_path)) == text


def test_ctc_words_keep_their_times_with_hotwords(tmp_path):
    frames = ["<blk>", "a", "a", "b", "b", "b", " ", "<blk>", "a", "<blk>"]
    assert heard(frames, ("ba",), tmp_path) == heard(frames, (), tmp_path)
