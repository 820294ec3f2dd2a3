"""The stage that writes capitals, full stops and digits, and knows if a sentence is open."""

from dataclasses import replace

import msgspec

from stapes.events import Final, join_words
from stapes.text.formatting import ends_sentence, format_final


class OpenSentence(msgspec.Struct):
    mid_sentence: bool = False


class Formatting:
    """For one channel. Finals that do not come `in_order` are each formatted on their own."""

    def __init__(self, *, english: bool = True, in_order: bool = True) -> None:
        self.state = OpenSentence()
        self._english, self._in_order = english, in_order

    @property
    def mid_sentence(self) -> bool:
        return self.state.mid_sentence

    def rewrite(self, final: Final) -> Final:
        if self._english:
            final = format_final(final, self.mid_sentence)
        if self._in_order:
            if final.refined and not self.mid_sentence:
                final = _as_new_sentence(final)
            self.follow(final)
        return final

    def follow(self, final: Final) -> None:
        """Takes note of a final that is formatted already."""
        self.state.mid_sentence = not ends_sentence(final.text)


def _as_new_sentence(final: Final) -> Final:
    """Whisper may go on with a sentence whose full stop has already been sent."""
    first, *rest = final.words
    if not first.word.islower():
        return final
    words = (replace(first, word=first.word.capitalize()), *rest)
    text = join_words(word.word for word in words)
    alternatives = tuple(replace(reading, text=text) for reading in final.alternatives)
    return replace(final, text=text, words=words, alternatives=alternatives)
