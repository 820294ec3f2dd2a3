"""The three files that teach a bundle's search a language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stapes.errors import ModelError
from stapes.language import packed
from stapes.language.arrays import ArrayFile, pack_arrays
from stapes.language.letter_to_sound import LetterToSound
from stapes.language.lexicon import Lexicon, pack_lexicon, vocabulary_checksum
from stapes.language.model import LEAST_PROBABILITY, NgramModel
from stapes.language.text import BOUNDARY, UNKNOWN
from stapes.language.trie import COST_STEP, Entry, cost_of

# The manifest's search settings that name them, and their usual names.
FILE_NAMES = {"lexicon": "lexicon.bin", "ngrams": "lm.bin", "letter_to_sound": "spelling.bin"}


def pack_language(
    vocabulary: Sequence[str],
    model: NgramModel,
    pronunciations: Sequence[Sequence[Sequence[int]]],
    tokens: Sequence[str],
) -> dict[str, bytes]:
    """The lexicon and the n-grams, by file name. `pronunciations` has a list for each word."""
    logs = np.log10(np.maximum(model.frequencies[0], LEAST_PROBABILITY)).tolist()
    entries = [
        Entry(run, word, cost_of(logs[word]))
        for word, runs in enumerate(pronunciations)
        for run in dict.fromkeys(runs)
    ]
    facts, arrays = packed.pack_model(model)
    facts["vocabulary"] = vocabulary_checksum(vocabulary)
    return {
        FILE_NAMES["lexicon"]: pack_lexicon(vocabulary, entries, tokens),
        FILE_NAMES["ngrams"]: pack_arrays(packed.MAGIC, facts, arrays),
    }


@dataclass(frozen=True)
class Language:
    lexicon: Lexicon
    ngrams: packed.PackedModel
    rules: LetterToSound | None
    english: bool

    @classmethod
    def load(cls, folder: Path, settings: Mapping[str, Any]) -> Language:
        """`settings` is the manifest's "search"."""
        lexicon = Lexicon(language_file(folder, settings, "lexicon"))
        file = ArrayFile(language_file(folder, settings, "ngrams"), packed.MAGIC)
        ngrams = packed.PackedModel(file)
        if file.number("vocabulary") != lexicon.checksum or ngrams.counts[0] != len(lexicon):
            raise ModelError(
                f"the lexicon and the language model in {folder} were not built together; "
                "build both with `stapes lm`"
            )
        rules = None
        if "letter_to_sound" in settings:
            rules = LetterToSound(language_file(folder, settings, "letter_to_sound"))
        return cls(lexicon, ngrams, rules, settings.get("english") is True)

    def unpack(self, entries: Sequence[Entry]) -> NgramModel:
        """The n-gram model, with the word frequencies that the lexicon's entries hold."""
        frequencies = np.zeros(len(self.lexicon), np.float32)
        for entry in entries:
            frequencies[entry.word] = 10 ** (-entry.cost * COST_STEP)
        frequencies[BOUNDARY] = max(1 - frequencies.sum(), 0.02)
        frequencies[UNKNOWN] = 0.01
        return self.ngrams.unpack(frequencies)


def language_file(folder: Path, settings: Mapping[str, Any], setting: str) -> Path:
    name = settings.get(setting, FILE_NAMES[setting])
    if not isinstance(name, str) or Path(name).name != name or "\0" in name:
        raise ModelError(f"the manifest's search.{setting} must name a file in the bundle")
    return folder / name
