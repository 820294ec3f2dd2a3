"""Finals made from text, for tests of what happens after recognition."""

from stapes.events import Final, Word


def spoken(text, start=0.0, *, confidence=0.9, **fields):
    """A word every 0.3 s; `|` stands for a pause of one second."""
    words = []
    for word in text.split():
        if word != "|":
            words.append(Word(word, round(start, 3), round(start + 0.25, 3), confidence))
        start += 1.0 if word == "|" else 0.3
    text = " ".join(word.word for word in words)
    return Final(text, words[0].start, words[-1].end, start, tuple(words), **fields)
