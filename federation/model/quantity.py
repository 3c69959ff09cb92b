"""Kubernetes resource quantities, with exact arithmetic."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

from pydantic_core import CoreSchema, core_schema

from federation.errors import quoted

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {
    suffix: Fraction(1000) ** power
    for power, suffix in enumerate(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"], start=-3)
}
_NUMBER = r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_SYNTAX = re.compile(rf"({_NUMBER})(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?[0-9]{{1,3}}))")
_MAX_MILLI = 10**30
"""Anything larger counts as this, so that every sum can be written out and read again."""
_ANY_LENGTH = re.compile(r"[0-9]++(?:\.[0-9]*+)?(?:[KMGTPE]i|[numkMGTPE]|[eE][+]?[0-9]++)?")
"""A quantity without the limits on digits that `_SYNTAX` has."""
_NEAR_MISS = re.compile(rf"({_NUMBER}) *([kmgtpe])(i?)b?", re.IGNORECASE)
"""Common mistakes, such as `4GB` or `4 gi`, for which the error suggests a correction."""


@dataclass(frozen=True, order=True, slots=True)
class Quantity:
    """An amount in thousandths, the finest unit of a quota. `1Ki` equals `1024`."""

    milli: int
    binary: bool = field(default=False, compare=False)
    """Whether to prefer suffixes such as `Gi` when written."""

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> "Quantity":
        match = _SYNTAX.fullmatch(text)
        if match is None:
            raise ValueError(f"{quoted(text)} is not a quantity; {_advice(text)}")
        number, suffix, exponent = match.groups()
        if exponent is not None:
            scale = Fraction(10) ** int(exponent)
        else:
            scale = Fraction(_BINARY.get(suffix) or _DECIMAL[suffix])
        milli = max(-_MAX_MILLI, min(_MAX_MILLI, math.ceil(Fraction(number) * scale * 1000)))
        return Quantity(milli, binary=suffix in _BINARY)

    @property
    def is_whole(self) -> bool:
        return self.milli % 1000 == 0

    def __str__(self) -> str:
        """The canonical text, which an API server hands back unchanged."""
        if self.milli == 0:
            return "0"
        if not self.is_whole:
            return f"{self.milli}m"
        units = self.milli // 1000
        scales = _BINARY if self.binary and units % 1024 == 0 else _DECIMAL
        suffix = next(suffix for suffix in reversed(scales) if units % scales[suffix] == 0)
        return f"{units // scales[suffix]}{suffix}"

    def __float__(self) -> float:
        return self.milli / 1000

    def __add__(self, other: Self) -> "Quantity":
        return Quantity(self.milli + other.milli, self.binary or other.binary)

    def __sub__(self, other: Self) -> "Quantity":
        return Quantity(self.milli - other.milli, self.binary or other.binary)

    def __mul__(self, count: int) -> "Quantity":
        return Quantity(self.milli * count, self.binary)

    @classmethod
    def _validate(cls, value: Any) -> "Quantity":
        if isinstance(value, Quantity):
            return value
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError('must be a quantity, such as 2, "500m" or "4Gi"')
        return cls.parse(str(value))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls._validate, serialization=core_schema.to_string_ser_schema()
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"oneOf": [{"type": "string"}, {"type": "number"}]}


ZERO = Quantity(0)

Amounts = dict[str, Quantity]
"""Quantities by resource name."""


def parse_amounts(texts: Mapping[str, str | float] | None) -> Amounts:
    """Parse the quantities of a Kubernetes object. A number too long to parse is capped."""
    return {name: _parse_capped(str(text)) for name, text in (texts or {}).items()}


def _parse_capped(text: str) -> Quantity:
    try:
        return Quantity.parse(text)
    except ValueError:
        if not _ANY_LENGTH.fullmatch(text):
            raise
        return Quantity(_MAX_MILLI)


def written(amounts: Mapping[str, Quantity]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}


def total(parts: Iterable[Mapping[str, Quantity]]) -> Amounts:
    sums: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            sums[name] = sums.get(name, ZERO) + amount
    return dict(sorted(sums.items()))


def highest(*parts: Mapping[str, Quantity]) -> Amounts:
    found: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            found[name] = max(found.get(name, amount), amount)
    return found


def lowest(amounts: Mapping[str, Quantity], limits: Mapping[str, Quantity]) -> Amounts:
    """Each amount that has a limit, and no more than that limit."""
    return {name: min(amount, limits[name]) for name, amount in amounts.items() if name in limits}


def exceeding(amounts: Mapping[str, Quantity], limits: Mapping[str, Quantity]) -> Amounts:
    """Those amounts that are above their limit. An omitted limit is 0."""
    return {name: amount for name, amount in amounts.items() if amount > limits.get(name, ZERO)}


def listed(amounts: Mapping[str, Quantity]) -> str:
    return ", ".join(f"{name}={amount}" for name, amount in amounts.items())


def _advice(text: str) -> str:
    match = _NEAR_MISS.fullmatch(text.strip())
    if match is None:
        return 'write it like "2", "500m" or "4Gi"'
    number, letter, binary = match[1], match[2].upper(), match[3]
    if binary:
        return f'did you mean "{number}{letter}i"?'
    return f'did you mean "{number}{letter.replace("K", "k")}" or "{number}{letter}i"?'
