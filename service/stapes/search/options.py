"""What one stream asks of the search."""

from __future__ import annotations

import re
from dataclasses import dataclass

from stapes.errors import OptionError

MAX_PHRASES = 1000
MAX_PHRASE_CHARACTERS = 200
MAX_BOOST = 10.0
MAX_ALTERNATIVES = 20

_PHRASE = re.compile(
    r"(?P<text>.*?)(?:\s/(?P<pronunciation>[^/]+)/)?(?::(?P<boost>[-+]?\d+(?:\.\d+)?))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Phrase:
    """A hotword or a command, written `text`, `text:boost` or `text /UNITS | UNITS/:boost`."""

    words: tuple[str, ...]
    pronunciations: tuple[tuple[str, ...], ...] | None  # one for each word
    boost: float | None

    @classmethod
    def parse(cls, written: str) -> Phrase:
        if not isinstance(written, str):
            raise OptionError(f"a hotword or phrase must be text, not {written!r}")
        if len(written) > MAX_PHRASE_CHARACTERS:
            raise OptionError(
                f"a hotword or phrase has at most {MAX_PHRASE_CHARACTERS} characters, "
                f"and {written[:30]!r}... has {len(written)}"
            )
        parts = _PHRASE.fullmatch(written.strip())
        assert parts is not None
        text, boost = parts["text"], parts["boost"]
        if boost and text[-1:].isdigit() and re.fullmatch(r"[0-5]\d", boost):
            text, boost = f"{text}:{boost}", None  # a time of day
        words = tuple(text.split())
        if not words or not "".join(words).isprintable():
            raise OptionError(f"the hotword or phrase {written!r} is empty or not printable")
        pronunciations = None
        if parts["pronunciation"]:
            pronunciations = tuple(tuple(p.split()) for p in parts["pronunciation"].split("|"))
            if len(pronunciations) != len(words) or not all(pronunciations):
                raise OptionError(
                    f"{written!r} needs one pronunciation for each of its {len(words)} words, "
                    "with '|' between them"
                )
        return cls(words, pronunciations, _checked_boost(float(boost)) if boost else None)


@dataclass(frozen=True)
class SearchOptions:
    """Checked when made. `Phrase` gives the syntax of hotwords and phrases."""

    hotwords: tuple[str, ...] = ()
    hotword_boost: float = 1.0  # a multiple of the bundle's tuned strength
    phrases: tuple[str, ...] = ()  # if any, nothing else is recognised
    alternatives: int = 0  # readings to list with each final

    def __post_init__(self) -> None:
        for name, phrases in (("hotwords", self.hotwords), ("phrases", self.phrases)):
            if isinstance(phrases, str):
                raise OptionError(f"{name} must be a list of texts, not one text")
            if len(phrases) > MAX_PHRASES:
                raise OptionError(f"a stream takes {MAX_PHRASES} {name}, not {len(phrases)}")
            for phrase in phrases:
                Phrase.parse(phrase)
        _checked_boost(self.hotword_boost)
        if not isinstance(self.alternatives, int) or not 0 <= self.alternatives <= MAX_ALTERNATIVES:
            raise OptionError(
                f"alternatives must be a whole number from 0 to {MAX_ALTERNATIVES}, "
                f"not {self.alternatives!r}"
            )

    def refuse_phrases(self, search_name: str) -> None:
        """For searches that know no words."""
        if self.hotwords or self.phrases:
            raise OptionError(
                f"this model's {search_name} search takes no hotwords or phrases; they need a "
                "CTC model with a lexicon, which `stapes lm` builds"
            )


def _checked_boost(boost: float) -> float:
    if not isinstance(boost, int | float) or not 0 <= boost <= MAX_BOOST:
        raise OptionError(f"a hotword's boost must be from 0 to {MAX_BOOST:g}, not {boost!r}")
    return boost
