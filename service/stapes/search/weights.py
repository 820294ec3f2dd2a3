"""The beam search's settings. docs/search.md explains each."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from stapes.search.binding import MAX_HYPOTHESES
from stapes.search.interface import SearchSource
from stapes.search.settings import number


def _between(low: float, default: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Weights:
    """Natural logarithms, unless noted."""

    beam: float = _between(1, 13.0, 25)
    max_hypotheses: float = _between(1, 150, MAX_HYPOTHESES)
    lm_weight: float = _between(0, 1.6, 5)  # on log10 probabilities
    lookahead_share: float = _between(0, 0.9, 1)  # of lm_weight
    word_score: float = _between(-10, 0.0, 10)
    blank_penalty: float = _between(-5, 1.0, 5)
    sentence_pause: float = _between(0.01, 0.3, 100)  # seconds
    unfinished_sentence_penalty: float = _between(0, 5.0, 25)
    unfinished_word_penalty: float = _between(0, 10.0, 25)
    no_separator_penalty: float = _between(0, 5.0, 25)
    hotword_strength: float = _between(0, 3.0, 7)  # log10
    outside_phrase_penalty: float = _between(0, 2.0, 10)

    @classmethod
    def read(cls, source: SearchSource) -> Weights:
        return cls(
            *(
                number(source, setting.name, getattr(cls, setting.name), *setting.metadata["range"])
                for setting in fields(cls)
            )
        )
