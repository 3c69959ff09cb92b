"""Preconditions and the conditions of a deny rule."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from admission.cel.logic import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    either,
    given,
    implies,
    negated,
    operand,
    some_item,
)
from admission.cel.requests import is_one_of
from admission.errors import Unportable
from admission.kyverno import comparing
from admission.kyverno.comparing import (
    NUMBER,
    RANGE,
    as_durations,
    as_quantities,
    lasts,
    matches_glob,
)
from admission.kyverno.expressions import Context
from admission.kyverno.functions import same
from admission.kyverno.shapes import INT, STRING
from admission.kyverno.values import (
    Names,
    Strand,
    Value,
    as_text,
    constant,
    for_all,
    for_some,
    guarded,
    is_a_list,
    printed,
    strands_of,
)
from federation.cel.text import literal
from federation.errors import quoted
from federation.model.base import Document

_ORDERS = {
    "greaterthan": ">",
    "greaterthanorequals": ">=",
    "lessthan": "<",
    "lessthanorequals": "<=",
}


@dataclass(frozen=True)
class Test:
    holds: str
    defined: str = TRUE
    """Otherwise Kyverno gives an error, and `holds` means nothing."""


def sections(conditions: Any) -> tuple[list[Document] | None, list[Document]]:
    """Those under `any`, and those under `all`."""
    if not isinstance(conditions, dict):
        return None, conditions or []
    if unknown := conditions.keys() - {"any", "all"}:
        raise Unportable(f"conditions have the unknown field {min(unknown)}")
    return conditions.get("any"), conditions.get("all") or []


def tested(conditions: Any, context: Context) -> Test:
    """Kyverno stops at the first that decides, so a later one's error may never be met."""
    some, each = sections(conditions)
    first, second = Test(TRUE if some is None else FALSE), Test(TRUE)
    for test in (_one(it, context) for it in some or ()):
        defined = all_of(first.defined, any_of(first.holds, given(first.defined, test.defined)))
        first = Test(any_of(first.holds, test.holds), defined)
    for test in (_one(it, context) for it in each):
        defined = all_of(second.defined, implies(second.holds, given(second.defined, test.defined)))
        second = Test(all_of(second.holds, test.holds), defined)
    return Test(all_of(first.holds, second.holds), all_of(first.defined, second.defined))


def _one(condition: Document, context: Context) -> Test:
    key, value = context.resolve(condition.get("key")), context.resolve(condition.get("value"))
    name, defined = str(condition.get("operator")).lower(), all_of(key.defined, value.defined)
    if name in ("equal", "equals"):
        holds = key.tested(lambda k: value.tested(partial(_equal, k)))
    elif name in ("notequal", "notequals"):
        holds = key.tested(lambda k: value.tested(lambda v: negated(_equal(k, v)), if_null=TRUE))
    elif name in _ORDERS:
        holds = key.tested(lambda k: value.tested(partial(_ordered, k, _ORDERS[name])))
    elif name in ("anyin", "allin", "anynotin", "allnotin"):
        holds = key.tested(lambda k: value.tested(partial(_membership, name, context.names, k)))
    else:
        raise Unportable(f"the operator {quoted(condition.get('operator'))} is not supported")
    return Test(given(defined, holds), defined)


def _by_type(key: Value, test: Callable[[Value], str]) -> str:
    """For a key that is a string or a number, but not known to be which."""
    number = all_of(f"type({key.cel}) in [int, double]", test(key.but(shape=INT)))
    return either(f"type({key.cel}) == string", test(key.but(shape=STRING)), number)


def _equal(key: Value, value: Value) -> str:
    if key.shape.sort == "any" and value.is_constant and value.shape.sort == "string":
        is_simple = value.is_plain and not (
            comparing.quantity_in(value.constant) or comparing.is_duration(value.constant)
        )
        return same(key, value) if is_simple else _by_type(key, lambda it: _equal(it, value))
    if {key.shape.sort, value.shape.sort} == {"string"}:
        return _equal_texts(key, value)
    if {key.shape.sort, value.shape.sort} <= {"string", "any"}:
        are_texts = all_of(
            *(f"type({it.cel}) == string" for it in (key, value) if it.shape.sort == "any")
        )
        return either(
            are_texts,
            _equal_texts(key.but(shape=STRING), value.but(shape=STRING)),
            same(key, value),
        )
    if (key.shape.sort, value.shape.sort) == ("int", "string"):
        return _ordered(key, "==", value)
    return same(key, value)


def _equal_texts(key: Value, value: Value) -> str:
    one, other = as_text(key), as_text(value)
    if key.is_constant and value.is_constant and key.constant.isalpha():
        return str(comparing.globs(value.constant, key.constant)).lower()

    def whether(side: Value, test: Callable[[str], object], cel: str) -> str:
        return str(bool(test(side.constant))).lower() if side.is_constant else cel

    are_durations = all_of(
        *(whether(it, comparing.is_duration, lasts(as_text(it))) for it in (key, value))
    )
    counts, other_counts = (
        whether(it, comparing.quantity_in, f"isQuantity({as_text(it)})") for it in (key, value)
    )
    if (
        value.is_constant
        and other_counts == FALSE
        and (value.is_plain or set(value.constant) - set("*?0123456789.+-eEinumkKMGTP"))
    ):
        counts = FALSE  # No quantity could match it anyway.
    as_amounts = either(
        counts, all_of(other_counts, as_quantities(one, "==", other)), matches_glob(one, value)
    )
    return either(are_durations, as_durations(one, "==", other), as_amounts)


def _ordered(key: Value, relation: str, value: Value) -> str:
    if key.shape.sort == "any":
        return _by_type(key, lambda it: _ordered(it, relation, value))
    if {key.shape.sort, value.shape.sort} == {"int"}:
        return f"{operand(key.cel)} {relation} {operand(value.cel)}"
    bound, subject = printed(comparing.require_constant(value, "a bound")), operand(key.cel)
    is_number, is_duration = re.match(NUMBER, bound), comparing.is_duration(bound)
    if not (is_number or is_duration or comparing.quantity_in(bound)):
        raise Unportable(f"{quoted(bound)} is not a number, a quantity or a duration")
    if key.shape.sort == "int":
        if is_duration:
            return as_durations(f"string({subject}) + 's'", relation, literal(bound))
        whole = float(bound).is_integer() if is_number else False
        return (
            f"{subject} {relation} {int(float(bound))}"
            if whole
            else f"double({subject}) {relation} {float(bound)}"
            if is_number
            else FALSE
        )
    if key.shape.sort != "string":
        return FALSE
    if value.shape.sort == "string":
        result = (
            all_of(f"isQuantity({subject})", as_quantities(subject, relation, literal(bound)))
            if comparing.quantity_in(bound)
            else FALSE
        )
        return either(
            lasts(subject) if is_duration else FALSE,
            as_durations(subject, relation, literal(bound)),
            result,
        )
    as_numbers = all_of(
        f"{subject}.matches({literal(NUMBER)})", f"double({subject}) {relation} {float(bound)}"
    )
    return either(lasts(subject), as_durations(subject, relation, literal(f"{bound}s")), as_numbers)


def _membership(operator: str, names: Names, key: Value, value: Value) -> str:
    is_negated, keys = "not" in operator, strands_of(key, names, or_itself=True)
    if key.shape.sort == "map" or value.shape.sort == "map":
        return FALSE
    if value.shape.sort in ("int", "bool"):
        if operator.startswith("all"):
            return FALSE
        keys = guarded(is_a_list(key), keys)

    if operator == "anyin" and key.is_constant and not value.is_constant:
        return for_some(strands_of(value, names, or_itself=True), lambda it: _is_among(it, keys))

    def test(item: Value) -> str:
        if value.is_constant and isinstance(value.constant, str):
            return _against_text(
                item, value, is_negated=is_negated, is_listed=key.shape.sort == "list"
            )
        found = _is_among(item, strands_of(value, names, or_itself=True))
        return negated(found) if is_negated else found

    return for_some(keys, test) if operator.startswith("any") else for_all(keys, test)


def _against_text(item: Value, value: Value, *, is_negated: bool, is_listed: bool) -> str:
    if value.constant.lstrip().startswith("["):
        raise Unportable("a list is written as JSON in a string")
    if (span := RANGE.fullmatch(value.constant)) and not span[2]:
        if is_negated and is_listed:
            return comparing.meets(item, f"{span[1]}!-{span[3]}")
        found = comparing.meets(item, value.constant)
    else:
        found = (
            _is_among(item, [Strand((), value)])
            if is_listed
            else matches_glob(as_text(item), value)
        )
    return negated(found) if is_negated else found


def _is_among(item: Value, candidates: list[Strand]) -> str:
    """Either side may hold the wildcards."""
    if item.is_constant:
        return for_some(candidates, lambda it: _matches_a_constant(it, [item.constant]))
    fixed = [it for it in candidates if it.item.is_constant and not it.loops and it.guard == TRUE]

    def alike(other: Value) -> str:
        return any_of(
            matches_glob(as_text(item), other),
            FALSE if item.is_plain else matches_glob(as_text(other), item),
        )

    rest = [each for each in candidates if each not in fixed]
    return any_of(
        _matches_a_constant(item, [it.item.constant for it in fixed]), for_some(rest, alike)
    )


def _matches_a_constant(item: Value, constants: list[Any]) -> str:
    # Kyverno compares with a nested list's printed form, which no value has.
    texts = [printed(each) for each in constants if not isinstance(each, list)]
    if item.is_constant:
        own = printed(item.constant)
        return str(
            any(comparing.globs(it, own) or comparing.globs(own, it) for it in texts)
        ).lower()
    if item.shape.sort == "bool":
        return either(item.cel, *(_matches_a_constant(constant(it), texts) for it in (True, False)))
    found = is_one_of(as_text(item), texts, "*?")
    if item.is_plain or not texts:
        return found
    if len(texts) == 1 and constant(texts[0]).is_plain:
        return matches_glob(literal(texts[0]), item)
    return any_of(found, some_item(literal(texts), "it", matches_glob("it", item)))
