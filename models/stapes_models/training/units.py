"""Transcripts as the units that a model emits: phones from a lexicon, or characters."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

BLANK = "<blank>"
WORD_END = "_"
UNKNOWN_WORD = "<unk>"
# Stands for a word that cannot be spelled. It matches any sound, and is never trained on.
WILDCARD = -1


def words_of(text: str) -> list[str]:
    """Lower-case words without punctuation, in any script."""
    text = unicodedata.normalize("NFC", text).lower().replace("\u2019", "'")
    kept = "".join(c if c in "'<>" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    words = (word.strip("'") for word in re.findall(f"{UNKNOWN_WORD}|[^ <>]+", kept))
    return [word for word in words if word]


def tokens_for(symbols: Iterable[str]) -> list[str]:
    """Blank, the symbols, then the symbols as a word's last."""
    ordered = sorted(set(symbols))
    return [BLANK, *ordered, *(symbol + WORD_END for symbol in ordered)]


@dataclass(frozen=True)
class Speller:
    """Spells words with the lexicon's phones, or without one, with their own characters."""

    tokens: Sequence[str]
    lexicon: Mapping[str, Sequence[str]] | None = None

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def spell(self, word: str) -> list[int]:
        symbols = list(word if self.lexicon is None else self.lexicon.get(word, ()))
        if word == UNKNOWN_WORD or not symbols:
            return [WILDCARD]
        symbols[-1] += WORD_END
        ids = [self._ids.get(symbol, WILDCARD) for symbol in symbols]
        return [WILDCARD] if WILDCARD in ids else ids
