from pathlib import Path

import numpy as np
import pytest

from stapes.errors import ModelError, OptionError, SnapshotError
from stapes.search import SearchOptions, SearchSource, load_search
from support.language import text_of

LETTERS = ["<blank>", "a", "b", "a_", "b_"]


def greedy(tokens, **settings):
    return load_search(SearchSource({"kind": "ctc_greedy", **settings}, tokens, 0.04, Path()))


def feed(search, state, tokens, said):
    outputs = 9 * np.eye(len(tokens), dtype=np.float32)[[tokens.index(token) for token in said]]
    search.advance([state], outputs[None], np.array([[0, len(said)]], np.int32))
    return state


@pytest.mark.parametrize(
    ("tokens", "settings", "said", "expected"),
    [
        (["<blk>", "▁he", "llo", "▁", "x"], {}, "▁he ▁he llo <blk> ▁ x", "hello x"),
        (["A", "B", "|", "-"], {"blank": 3}, "A A - A | | B", "aa b"),
        (["<blk>", "a", "A"], {}, "A a", "Aa"),
        (["<space>", "a", "<unk>", "<blank>"], {}, "<space> a <unk> a <space> a", "aa a"),
        (LETTERS, {}, "a b_ b_ <blank> b_ a", "ab b a"),
        (["<blank>", "HH", "AY", "HH_", "AY_"], {}, "HH AY_ AY", "hh-ay ay-"),
        (["<blk>", "▁a", "<0xC3>", "<0xA9>"], {}, "▁a <0xC3> <0xA9> ▁a <0xC3>", "aé a"),
    ],
)
def test_spells_words_from_each_kind_of_token(tokens, settings, said, expected):
    search = greedy(tokens, **settings)
    assert feed(search, search.start(SearchOptions()), tokens, said.split()).text == expected


def test_times_follow_frames_and_offsets_without_overlap():
    search = greedy(LETTERS, start_offset=-0.04, end_offset=0.2)
    said = ["<blank>", "<blank>", "a", "b_", "a_", *["<blank>"] * 10]
    state = feed(search, search.start(SearchOptions()), LETTERS, said)
    assert [(word.start, word.end) for word in state.words()] == [(0.04, 0.12), (0.12, 0.4)]
    assert (state.frames, state.idle_frames) == (15, 10)


def test_a_cut_keeps_the_open_word_and_a_restored_state_goes_on():
    search = greedy(LETTERS)
    state = feed(search, search.start(SearchOptions()), LETTERS, ["a_", "b"])
    assert text_of(state.finalize(settled_only=True)) == "a"
    restored = search.restore(state.save(), SearchOptions())
    decisions = [feed(search, s, LETTERS, ["b", "a_"]).finalize() for s in (state, restored)]
    assert decisions[0] == decisions[1]
    assert text_of(decisions[0]) == "ba"


def test_bad_input_is_named():
    with pytest.raises(ModelError, match=r"search\.blank"):
        greedy(LETTERS, blank=5)
    with pytest.raises(ModelError, match="'beam'"):
        greedy(LETTERS, kind="beam")
    with pytest.raises(OptionError, match="stapes lm"):
        greedy(LETTERS).start(SearchOptions(hotwords=("ab",)))
    for saved in (b"", b"[]", b'{"version": 1}', b'{"version": 2}'):
        with pytest.raises(SnapshotError):
            greedy(LETTERS).restore(saved, SearchOptions())
