"""Readable English from bare words: capitals, full stops at pauses, and digits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stapes.events import Final, Word
from stapes.text.numbers import MONTHS, write_numbers

SENTENCE_PAUSE = 0.8

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_ALSO_ORDINARY = ("march", "may", "august")
_CAPITALISED = {"i", "mr", "mrs", *_DAYS, *MONTHS}.difference(_ALSO_ORDINARY)
# A pause after one of these is a hesitation.
_UNFINISHED = {"a", "an", "the", "and", "or", "but", "my", "your", "our", "their", "mr", "mrs"}

_PERSONS = {"i", "you", "we", "they"}
_THINGS = {"he", "she", "it", "there", "this", "that"}
_SUBJECTS_OF = {
    **dict.fromkeys(("am", "are", "aren't", "were", "do", "have", "haven't"), _PERSONS),
    **dict.fromkeys(("is", "isn't", "was", "wasn't", "does", "doesn't", "has"), _THINGS),
    **dict.fromkeys(
        ("can", "can't", "could", "did", "didn't", "may", "shall", "should", "will", "would"),
        _PERSONS | _THINGS,
    ),
}
_QUESTION_WORDS = {"what", "when", "where", "which", "who", "why", "how"}


def ends_sentence(text: str) -> bool:
    return text.rstrip("\"'\u201d\u2019)").endswith((".", "?", "!", "\u2026"))


def format_final(final: Final, mid_sentence: bool = False) -> Final:
    """`mid_sentence` says that the formatted final before this one did not end its sentence.

    A refined final is left alone, and formatting twice changes nothing.
    """
    if final.refined or not final.words:
        return final
    last = final.words[-1].word.lower()
    goes_on = final.reason == "length" or (final.reason == "pause" and last in _UNFINISHED)
    words = format_words(final.words, mid_sentence=mid_sentence, close=not goes_on)
    text = " ".join(word.word for word in words)
    alternatives = tuple(
        replace(other, text=format_text(other.text, mid_sentence, close=not goes_on) if i else text)
        for i, other in enumerate(final.alternatives)
    )
    return replace(final, text=text, words=tuple(words), alternatives=alternatives)


def format_finals(finals: Iterable[Final]) -> Iterator[Final]:
    """Formats a transcript, carrying open sentences from one final of a channel to its next."""
    mid_sentence: dict[int, bool] = {}
    for final in finals:
        formatted = format_final(final, mid_sentence.get(final.channel, False))
        mid_sentence[final.channel] = not ends_sentence(formatted.text)
        yield formatted


def format_text(text: str, mid_sentence: bool = False, *, close: bool = False) -> str:
    """English words with capitals and digits: "call nine one one" gives "Call 911".

    `mid_sentence` leaves the first word as it is, and `close` ends with a full stop or a question
    mark.
    """
    words = [Word(word, 0.0, 0.0, 1.0) for word in text.split()]
    return " ".join(w.word for w in format_words(words, mid_sentence=mid_sentence, close=close))


def format_words(
    words: Sequence[Word], *, mid_sentence: bool = False, close: bool = True
) -> list[Word]:
    if len(words) > 1 and all(word.word.isupper() for word in words):
        words = [replace(word, word=word.word.lower()) for word in words]
    formatted: list[Word] = []
    start = 0
    for end, word in enumerate(words, 1):
        is_last = end == len(words)
        if is_last or (
            words[end].start - word.end >= SENTENCE_PAUSE and word.word.lower() not in _UNFINISHED
        ):
            opens = start > 0 or not mid_sentence
            formatted += _sentence(words[start:end], opens=opens, closes=close or not is_last)
            start = end
    return formatted


def _sentence(spoken: Sequence[Word], *, opens: bool, closes: bool) -> list[Word]:
    words = write_numbers(spoken)
    texts = [word.word for word in words]
    for i, text in enumerate(texts):
        is_date = text in _ALSO_ORDINARY and _is_in_date(texts, i)
        if is_date or text.partition("'")[0] in _CAPITALISED or (opens and i == 0):
            # A hotword keeps the spelling that it was given: "iPhone".
            texts[i] = text[:1].upper() + text[1:] if text.islower() else text
        if text == "ok":
            texts[i] = "OK"
    if closes and not ends_sentence(texts[-1]) and texts[-1][-1:] not in ",;:":
        texts[-1] += "?" if opens and _is_question([text.lower() for text in texts[:3]]) else "."
    return [replace(word, word=text) for word, text in zip(words, texts, strict=True)]


def _is_in_date(texts: list[str], index: int) -> bool:
    before, after = texts[max(index - 2, 0) : index], "".join(texts[index + 1 : index + 2])
    follows_day = len(before) == 2 and before[0][:1].isdigit() and before[1] == "of"
    return follows_day or (after[:1].isdigit() and len(after) > 2)


def _is_question(opening: list[str]) -> bool:
    first, second, third = [*opening, "", ""][:3]
    if first.removesuffix("'s") in _QUESTION_WORDS:
        asks_amount = first == "how" and second in ("many", "much")
        asks = second in _SUBJECTS_OF or (first != "when" and third in ("is", "are", "do", "did"))
        return first.endswith("'s") or asks_amount or (asks and second not in _PERSONS | _THINGS)
    return second in _SUBJECTS_OF.get(first, ())
