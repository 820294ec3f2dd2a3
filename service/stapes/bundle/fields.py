"""Typed reading of a JSON object that a user wrote, with errors that say where the fault is."""

import dataclasses
import json
import math
import re
import reprlib
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

import msgspec

from stapes.errors import ModelError

_Declared = TypeVar("_Declared")
_REQUIRED: Any = object()
_INT32_MAX = 2**31 - 1


class Fields:
    """A field that is null counts as absent. A field with no default is required."""

    def __init__(self, values: object, where: str) -> None:
        if not isinstance(values, dict):
            raise ModelError(f"{where} must be a JSON object, not {reprlib.repr(values)}")
        self.values: dict[str, Any] = values
        self.where = where
        self._asked: set[str] = set()

    @classmethod
    def parse(cls, text: str | bytes, where: str) -> "Fields":
        try:
            return cls(json.loads(text, parse_constant=_refuse_constant), where)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{where} is not valid JSON: {error}") from None

    def read(self, kind: type[_Declared], **parts: Any) -> _Declared:
        """All the fields of a dataclass, checked against its annotations."""
        for field in dataclasses.fields(kind):  # type: ignore[arg-type]
            if field.default is field.default_factory is dataclasses.MISSING:
                self.get(field.name)
            if field.type in (str, str | None):
                self.text(field.name, "")
        present = {key: value for key, value in self.values.items() if value is not None}
        try:
            return msgspec.convert(present | parts, kind)
        except (msgspec.ValidationError, UnicodeError) as error:
            fault = re.sub(r"(.*) - at .*?`\$\.(\w+).*", r'"\2" is wrong. \1', str(error))
            raise ModelError(f"{self.where}: {fault}") from None

    def has(self, key: str) -> bool:
        self._asked.add(key)
        return self.values.get(key) is not None

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        if self.has(key):
            return self.values[key]
        if default is _REQUIRED:
            raise ModelError(f'{self.where} lacks "{key}"')
        return default

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = reprlib.repr(self.values.get(key))
        raise ModelError(f'{self.where}: "{key}" must be {expected}, not {found}')

    def text(self, key: str, default: str = _REQUIRED) -> str:
        value = self.get(key, default)
        if not isinstance(value, str) or not value.isprintable():
            self.refuse(key, "one line of text")
        return value

    def choice(self, key: str, choices: Collection[str], default: str = _REQUIRED) -> str:
        value = self.text(key, default)
        if value not in choices:
            self.refuse(key, "one of " + ", ".join(choices))
        return value

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            self.refuse(key, "true or false")
        return value

    def integer(
        self, key: str, default: int = _REQUIRED, *, least: int = 0, most: int = _INT32_MAX
    ) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            self.refuse(key, f"a whole number from {least} to {most}")
        return value

    def number(self, key: str, default: float = _REQUIRED) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or abs(value) > 3e38 or math.isnan(value):
            self.refuse(key, "a finite number")
        return float(value)

    def integers(
        self, key: str, default: tuple[int, ...] = _REQUIRED, *, least: int = 0
    ) -> tuple[int, ...]:
        value = self.get(key, default)
        if not isinstance(value, list | tuple) or not all(
            type(item) is int and least <= item <= _INT32_MAX for item in value
        ):
            self.refuse(key, f"a list of whole numbers of {least} or more")
        return tuple(value)

    def object(self, key: str, default: dict[str, Any] = _REQUIRED) -> "Fields":
        return Fields(self.get(key, default), f"{self.where}: {key}")

    def objects(self, key: str, default: list[Any] = _REQUIRED) -> "list[Fields]":
        items = self.get(key, default)
        if not isinstance(items, list):
            self.refuse(key, "a list")
        return [Fields(item, f"{self.where}: {key}[{n}]") for n, item in enumerate(items)]

    def refuse_unknown(self) -> None:
        """Refuses any field that was never asked for, as it is most likely a misspelling."""
        for key in sorted(self.values.keys() - self._asked):
            known = ", ".join(sorted(self._asked))
            raise ModelError(f"{self.where} has an unknown field {key!r}; it takes {known}")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
