"""How a model's tokens make words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stapes.language.tokens import SPACES, SPECIAL_TOKEN, WORD_END, WORD_START, marks_word_ends

_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_IDEOGRAPH = re.compile("[\u3400-\u9fff]")


@dataclass(frozen=True, slots=True)
class Unit:
    """What a token adds to a word, in UTF-8 since a token can be part of a character."""

    spelling: bytes
    starts_word: bool = False
    ends_word: bool = False


def read_units(tokens: Sequence[str]) -> list[Unit]:
    """Understands word pieces, characters with a space token, and marked word ends.

    A model that writes only capitals is given lower case, like every other.
    """
    if not any(c.islower() for t in tokens if not SPECIAL_TOKEN.fullmatch(t) for c in t):
        tokens = [token if SPECIAL_TOKEN.fullmatch(token) else token.lower() for token in tokens]
    if marks_word_ends(tokens):
        return _marked_units(tokens)
    has_pieces = any(token.startswith(WORD_START) for token in tokens)
    return [_piece(token, has_pieces) for token in tokens]


def _marked_units(tokens: Sequence[str]) -> list[Unit]:
    inner = [t for t in tokens if not t.endswith(WORD_END) and not SPECIAL_TOKEN.fullmatch(t)]
    joiner = "-" if any(len(token) > 1 for token in inner) else ""  # phones: HH-AH-L-OW
    units = []
    for token in tokens:
        if SPECIAL_TOKEN.fullmatch(token):
            units.append(Unit(b""))
        elif token.endswith(WORD_END):
            units.append(Unit(token[:-1].encode(), ends_word=True))
        else:
            units.append(Unit((token + joiner).encode()))
    return units


def _piece(token: str, has_pieces: bool) -> Unit:
    if token in SPACES and not (token == "|" and has_pieces):
        return Unit(b"", starts_word=True)
    if byte := _BYTE.fullmatch(token):
        return Unit(bytes.fromhex(byte[1]))
    if SPECIAL_TOKEN.fullmatch(token):
        return Unit(b"")
    if _IDEOGRAPH.fullmatch(token):  # written without spaces, so each is timed alone
        return Unit(token.encode(), starts_word=True, ends_word=True)
    return Unit(token.removeprefix(WORD_START).encode(), starts_word=token.startswith(WORD_START))
