"""Kyverno compares text as a duration, else as a quantity, else with wildcards."""

import operator
import re
from collections.abc import Callable
from typing import Any

from admission.cel.logic import FALSE, all_of, any_of, either, negated
from admission.errors import Unportable
from admission.kyverno.values import Value, as_text, printed
from federation.cel.text import glob_regex, glob_test, literal
from federation.model.quantity import Quantity

RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
DURATION = r"^[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+$"
NUMBER = r"^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$"

_BOUND = r"([-+]?\d+(?:\.\d+)?[A-Za-z]*)"
RANGE = re.compile(f"{_BOUND}(!?)-{_BOUND}")
_PREFIX = re.compile(r">=|<=|>|<|!")


def is_duration(text: str) -> bool:
    return bool(re.match(DURATION, text))


def quantity_in(text: str) -> Quantity | None:
    try:
        return Quantity.parse(text)
    except ValueError:
        return None


def lasts(text: str) -> str:
    return f"{text}.matches({literal(DURATION)})"


def as_durations(text: str, relation: str, other: str) -> str:
    return f"duration({text}) {relation} duration({other})"


def as_quantities(text: str, relation: str, other: str) -> str:
    if relation in ("==", "!="):
        return f"quantity({text}) {relation} quantity({other})"
    return f"quantity({text}).compareTo(quantity({other})) {relation} 0"


def matches_glob(text: str, pattern: Value) -> str:
    """The pattern may come from the object. Then its text is quoted, and cannot act as a regex."""
    if pattern.is_constant:
        return glob_test(text, printed(pattern.constant))
    if pattern.is_plain:
        return f"{text} == {as_text(pattern)}"
    quoted = as_text(pattern)
    for wildcard, meaning in (("\\", "\\\\"), ("*", ".*"), ("?", ".")):
        unquoted = f"\\E{meaning}\\Q"
        quoted += f".replace({literal(wildcard)}, {literal(unquoted)})"
    start, end = literal("(?s)^\\Q"), literal("\\E$")
    return f"{text}.matches({start} + {quoted} + {end})"


def globs(pattern: str, text: str) -> bool:
    return bool(re.match(glob_regex(pattern).removesuffix("$") + r"\Z", text))


def meets(value: Value, pattern: str) -> str:
    """A scalar, or null, against a pattern such as `>=1 & <=5 | 9` or `!*:latest`."""
    return any_of(
        *(
            all_of(*(_meets_one(value, it.strip(" ")) for it in each.split("&")))
            for each in pattern.split("|")
        )
    )


def _meets_one(value: Value, pattern: str) -> str:
    prefix = _PREFIX.match(pattern) if len(pattern) > 1 else None
    if not prefix and (span := RANGE.fullmatch(pattern)):
        low, is_outside, high = span.groups()
        if is_outside:
            return any_of(_compared(value, "<", low), _compared(value, ">", high))
        return all_of(_compared(value, ">=", low), _compared(value, "<=", high))
    relation = {"!": "!="}.get(prefix[0], prefix[0]) if prefix else "=="
    return _compared(value, relation, pattern[prefix.end() if prefix else 0 :].strip())


def _compared(value: Value, relation: str, bound: str) -> str:
    amount, holds = quantity_in(bound), RELATIONS[relation]
    if value.is_constant and value.constant is None:  # It counts as 0, but has no text.
        size = (
            amount.milli
            if amount
            else float(re.sub("[^-1-9]", "", bound) or 0)
            if is_duration(bound)
            else None
        )
        return str(size is not None and holds(0, size)).lower()
    if value.shape.sort == "bool":
        outcomes = (
            relation in ("==", "!=") and holds(globs(bound, it), True) for it in ("true", "false")
        )
        return either(value.cel, *(str(each).lower() for each in outcomes))
    if value.shape.sort == "int" and amount and amount.is_whole:
        return f"{value.cel} {relation} {amount.milli // 1000}"
    if value.shape.sort in ("list", "map"):
        return FALSE
    text = as_text(value)
    result = {"==": glob_test(text, bound), "!=": negated(glob_test(text, bound))}.get(
        relation, FALSE
    )
    if amount:
        result = either(
            f"isQuantity({text})", as_quantities(text, relation, literal(bound)), result
        )
    if is_duration(bound) or (bound == "0" and relation != "=="):
        is_one = any_of(lasts(text), FALSE if amount else f"{text} == '0'")
        # The API server has seen to it that an amount of a resource is a quantity.
        if not (amount and re.search(r"cpu|memory|storage", text)):
            result = either(is_one, as_durations(text, relation, literal(bound)), result)
    return result


def require_constant(value: Value, use: str) -> Any:
    if not value.is_constant:
        raise Unportable(f"{use} depends on the object")
    return value.constant
