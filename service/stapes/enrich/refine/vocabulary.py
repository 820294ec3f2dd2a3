"""Whisper's tokens, through either generation of the `tokenizers` library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stapes.errors import PROGRAM_FAULTS, ModelError


class Vocabulary:
    def __init__(self, path: Path) -> None:
        from tokenizers import Tokenizer

        is_compiled = hasattr(Tokenizer, "compile")  # from version 1 on
        try:
            loaded: Any = Tokenizer.from_file(str(path))
            self._tokenizer = loaded.compile() if is_compiled else loaded
        except PROGRAM_FAULTS:
            raise
        except Exception as error:  # Before version 1, its errors have no narrower class.
            raise ModelError(f"cannot read the tokenizer {path}: {error}") from error
        # "<|en|>" in a hotword is only text.
        self._settings = {"add_special_tokens": False}
        if is_compiled:
            self._settings["encode_special_tokens"] = True
        else:
            self._tokenizer.encode_special_tokens = True

    def special(self, name: str) -> Any:
        """The number of `<|name|>`, or None."""
        return self._tokenizer.token_to_id(f"<|{name}|>")

    def languages(self) -> tuple[str, ...]:
        """Their tokens stand between two others."""
        numbers = range(self.special("startoftranscript") + 1, self.special("translate"))
        return tuple(self._tokenizer.id_to_token(number).strip("<|>") for number in numbers)

    def encode(self, words: str) -> list[int]:
        return list(self._tokenizer.encode(f" {words}", **self._settings).ids) if words else []

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))
