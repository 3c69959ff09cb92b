"""Translates Kyverno's comparison of a scalar with a pattern, such as `<=1Gi` or `!*:latest`.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). A `glob_free` value can never hold
a wildcard.

Kyverno does not look at a field's type. It compares two texts as durations if both are durations,
else as quantities if both are quantities, and else as text with wildcards. The pattern is known
now, but the field only at admission, so the CEL keeps each reading that the pattern allows:

    memory: "<=1Gi"

    isQuantity(memory) && quantity(memory).compareTo(quantity('1Gi')) <= 0

Some functions here return CEL, and others decide the same thing now for a constant.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from admission.cel.logic import FALSE, TRUE, all_of, any_of, as_bool, if_else, negated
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
"""Kyverno's `1-5` (within the range) and `1!-5` (outside it)."""
_PREFIX = re.compile(r">=|<=|>|<|!")


def is_duration(text: str) -> bool:
    return bool(re.match(DURATION, text))


def quantity_in(text: str) -> Quantity | None:
    try:
        return Quantity.parse(text)
    except ValueError:
        return None


def duration_test(text: str) -> str:
    return f"{text}.matches({literal(DURATION)})"


def as_durations(text: str, relation: str, other: str) -> str:
    return f"duration({text}) {relation} duration({other})"


def as_quantities(text: str, relation: str, other: str) -> str:
    if relation in ("==", "!="):
        return f"quantity({text}) {relation} quantity({other})"
    return f"quantity({text}).compareTo(quantity({other})) {relation} 0"


def as_numbers(text: str, relation: str, number: str | float) -> str:
    is_number = f"{text}.matches({literal(NUMBER)})"
    return all_of(is_number, f"double({text}) {relation} {float(number)}")


def matches_glob(text: str, pattern: Value) -> str:
    """CEL for a wildcard match. A pattern from the object is quoted, so it is no regex."""
    if pattern.is_constant:
        return glob_test(text, printed(pattern.constant))
    if pattern.glob_free:
        return f"{text} == {as_text(pattern)}"
    quoted = as_text(pattern)
    for wildcard, meaning in (("\\", "\\\\"), ("*", ".*"), ("?", ".")):
        unquoted = f"\\E{meaning}\\Q"
        quoted += f".replace({literal(wildcard)}, {literal(unquoted)})"
    start, end = literal("(?s)^\\Q"), literal("\\E$")
    return f"{text}.matches({start} + {quoted} + {end})"


def glob_matches(pattern: str, text: str) -> bool:
    """The same match for two constants, decided now."""
    return bool(re.match(glob_regex(pattern).removesuffix("$") + r"\Z", text))


def satisfies(value: Value, pattern: str) -> str:
    """CEL for whether a scalar or null fits a pattern such as `>=1 & <=5 | 9` or `!*:latest`."""

    def all_terms(alternative: str) -> str:
        return all_of(*(_satisfies_term(value, term.strip(" ")) for term in alternative.split("&")))

    return any_of(*map(all_terms, pattern.split("|")))


def _satisfies_term(value: Value, pattern: str) -> str:
    prefix = _PREFIX.match(pattern) if len(pattern) > 1 else None
    if not prefix and (span := RANGE.fullmatch(pattern)):
        low, is_outside, high = span.groups()
        if is_outside:
            return any_of(_comparison(value, "<", low), _comparison(value, ">", high))
        return all_of(_comparison(value, ">=", low), _comparison(value, "<=", high))
    relation = {"!": "!="}.get(prefix[0], prefix[0]) if prefix else "=="
    return _comparison(value, relation, pattern[prefix.end() if prefix else 0 :].strip())


def _comparison(value: Value, relation: str, bound: str) -> str:
    amount, holds = quantity_in(bound), RELATIONS[relation]
    if value.is_constant and value.constant is None:  # Null counts as 0, but has no text.
        if amount:
            return as_bool(holds(0, amount.milli))
        return as_bool(is_duration(bound) and holds(0, float(re.sub("[^-1-9]", "", bound) or 0)))
    if value.shape.type == "bool":
        outcomes = (holds(glob_matches(bound, word), True) for word in (TRUE, FALSE))
        return if_else(value.cel, *map(as_bool, outcomes)) if relation in ("==", "!=") else FALSE
    if value.shape.type == "int" and amount and amount.is_whole:
        return f"{value.cel} {relation} {amount.milli // 1000}"
    if value.shape.type in ("list", "map"):
        return FALSE
    text = as_text(value)
    is_match = glob_test(text, bound)
    result = {"==": is_match, "!=": negated(is_match)}.get(relation, FALSE)
    if amount:
        compared = as_quantities(text, relation, literal(bound))
        result = if_else(f"isQuantity({text})", compared, result)
    if is_duration(bound) or (bound == "0" and relation != "=="):
        reads_as_duration = any_of(duration_test(text), FALSE if amount else f"{text} == '0'")
        # The API server has already checked that an amount of a resource is a quantity.
        if not (amount and re.search(r"cpu|memory|storage", text)):
            compared = as_durations(text, relation, literal(bound))
            result = if_else(reads_as_duration, compared, result)
    return result
