"""Translates Kyverno's conditions, as in `preconditions` and `deny`, into CEL.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). `Value.tested` applies a test to
it unless it is null. A `glob_free` value can never hold a wildcard. `Unportable` means that the
rule cannot be translated.

A condition is a key, an operator and a value. Either side can be a constant or come from the
request, and what the operator does depends on the types of both. Where a type is known from the
Kubernetes schema, only that case is written out. Otherwise the CEL tests the type at admission.

A condition can also be an error in Kyverno, as when a key is missing. So each gives two
expressions:

    {key: "{{ request.object.spec.replicas }}", operator: GreaterThan, value: 3}

    holds:    object.spec.replicas > 3
    defined:  has(object.spec) && has(object.spec.replicas)
"""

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
    as_bool,
    assuming,
    exists,
    if_else,
    implies,
    negated,
    operand,
)
from admission.cel.requests import is_one_of
from admission.errors import Unportable
from admission.kyverno import comparing
from admission.kyverno.comparing import as_durations, as_quantities, duration_test, matches_glob
from admission.kyverno.expressions import Context
from admission.kyverno.functions import same
from admission.kyverno.lists import for_all, for_some, guarded, is_list, items_of
from admission.kyverno.shapes import INT, STRING
from admission.kyverno.values import ItemSource, LoopNames, Value, as_text, constant, printed
from federation.cel.text import literal
from federation.errors import quoted
from federation.model.base import Document

_IN_QUANTITY_GLOBS = set("*?0123456789.+-eEinumkKMGTP")
"""The characters of a wildcard pattern that can match a quantity."""
_ORDERINGS = {
    "greaterthan": ">",
    "greaterthanorequals": ">=",
    "lessthan": "<",
    "lessthanorequals": "<=",
}


@dataclass(frozen=True)
class Condition:
    holds: str
    defined: str = TRUE
    """CEL that is false where Kyverno gives an error. Then `holds` means nothing."""


def sections(conditions: Any) -> tuple[list[Document] | None, list[Document]]:
    """The conditions under `any`, and those under `all`."""
    if not isinstance(conditions, dict):
        return None, conditions or []
    if unknown := conditions.keys() - {"any", "all"}:
        raise Unportable(f"conditions have the unknown field {min(unknown)}")
    return conditions.get("any"), conditions.get("all") or []


def translate_conditions(conditions: Any, context: Context) -> Condition:
    """Kyverno stops at the first condition that decides, so a later one cannot cause an error."""
    any_, all_ = sections(conditions)
    first, second = Condition(TRUE if any_ is None else FALSE), Condition(TRUE)
    for test in (_condition(entry, context) for entry in any_ or ()):
        defined = all_of(first.defined, any_of(first.holds, assuming(first.defined, test.defined)))
        first = Condition(any_of(first.holds, test.holds), defined)
    for test in (_condition(entry, context) for entry in all_):
        if_reached = implies(second.holds, assuming(second.defined, test.defined))
        second = Condition(all_of(second.holds, test.holds), all_of(second.defined, if_reached))
    return Condition(all_of(first.holds, second.holds), all_of(first.defined, second.defined))


def _condition(condition: Document, context: Context) -> Condition:
    key, value = context.resolve(condition.get("key")), context.resolve(condition.get("value"))
    name, defined = str(condition.get("operator")).lower(), all_of(key.defined, value.defined)
    if name in ("equal", "equals"):
        holds = key.tested(lambda k: value.tested(partial(_equal, k)))
    elif name in ("notequal", "notequals"):
        holds = key.tested(lambda k: value.tested(lambda v: negated(_equal(k, v)), if_null=TRUE))
    elif name in _ORDERINGS:
        holds = key.tested(lambda k: value.tested(partial(_comparison, k, _ORDERINGS[name])))
    elif name in ("anyin", "allin", "anynotin", "allnotin"):
        holds = key.tested(lambda k: value.tested(partial(_membership, name, context.names, k)))
    else:
        raise Unportable(f"the operator {quoted(condition.get('operator'))} is not supported")
    return Condition(assuming(defined, holds), defined)


def _by_type(key: Value, test: Callable[[Value], str]) -> str:
    """Test a key that may be a string or a number, by its type at admission."""
    number = all_of(f"type({key.cel}) in [int, double]", test(key.but(shape=INT)))
    return if_else(f"type({key.cel}) == string", test(key.but(shape=STRING)), number)


def _equal(key: Value, value: Value) -> str:
    if key.shape.type == "any" and value.is_constant and value.shape.type == "string":
        is_amount = comparing.quantity_in(value.constant) or comparing.is_duration(value.constant)
        is_simple = value.glob_free and not is_amount
        return same(key, value) if is_simple else _by_type(key, lambda typed: _equal(typed, value))
    if {key.shape.type, value.shape.type} == {"string"}:
        return _equal_texts(key, value)
    if {key.shape.type, value.shape.type} <= {"string", "any"}:
        untyped = (side for side in (key, value) if side.shape.type == "any")
        are_texts = all_of(*(f"type({side.cel}) == string" for side in untyped))
        as_texts = _equal_texts(key.but(shape=STRING), value.but(shape=STRING))
        return if_else(are_texts, as_texts, same(key, value))
    if (key.shape.type, value.shape.type) == ("int", "string"):
        return _comparison(key, "==", value)
    return same(key, value)


def _equal_texts(key: Value, value: Value) -> str:
    one, other = as_text(key), as_text(value)
    if key.is_constant and value.is_constant and key.constant.isalpha():
        return as_bool(comparing.glob_matches(value.constant, key.constant))

    are_durations = all_of(_is_duration(key), _is_duration(value))
    is_quantity, other_is_quantity = _is_quantity(key), _is_quantity(value)
    if other_is_quantity == FALSE and (value.glob_free or set(value.constant) - _IN_QUANTITY_GLOBS):
        is_quantity = FALSE  # The value is a constant that no quantity could match.
    equal_amounts = all_of(other_is_quantity, as_quantities(one, "==", other))
    otherwise = if_else(is_quantity, equal_amounts, matches_glob(one, value))
    return if_else(are_durations, as_durations(one, "==", other), otherwise)


def _is_duration(text: Value) -> str:
    if text.is_constant:
        return as_bool(comparing.is_duration(text.constant))
    return duration_test(as_text(text))


def _is_quantity(text: Value) -> str:
    if text.is_constant:
        return as_bool(comparing.quantity_in(text.constant))
    return f"isQuantity({as_text(text)})"


def _comparison(key: Value, relation: str, value: Value) -> str:
    if key.shape.type == "any":
        return _by_type(key, lambda typed: _comparison(typed, relation, value))
    if {key.shape.type, value.shape.type} == {"int"}:
        return f"{operand(key.cel)} {relation} {operand(value.cel)}"
    if not value.is_constant:
        raise Unportable("a bound depends on the object")
    bound, subject = printed(value.constant), operand(key.cel)
    is_number, is_duration = re.match(comparing.NUMBER, bound), comparing.is_duration(bound)
    if not (is_number or is_duration or comparing.quantity_in(bound)):
        raise Unportable(f"{quoted(bound)} is not a number, a quantity or a duration")
    if key.shape.type == "int":
        if is_duration:
            return as_durations(f"string({subject}) + 's'", relation, literal(bound))
        if is_number and float(bound).is_integer():
            return f"{subject} {relation} {int(float(bound))}"
        return f"double({subject}) {relation} {float(bound)}" if is_number else FALSE
    if key.shape.type != "string":
        return FALSE
    if value.shape.type == "string":
        amounts = all_of(f"isQuantity({subject})", as_quantities(subject, relation, literal(bound)))
        result = amounts if comparing.quantity_in(bound) else FALSE
        durations = as_durations(subject, relation, literal(bound))
        return if_else(duration_test(subject) if is_duration else FALSE, durations, result)
    seconds = as_durations(subject, relation, literal(f"{bound}s"))
    return if_else(duration_test(subject), seconds, comparing.as_numbers(subject, relation, bound))


def _membership(operator: str, names: LoopNames, key: Value, value: Value) -> str:
    """AnyIn, AllIn, AnyNotIn and AllNotIn."""
    is_negated, keys = "not" in operator, items_of(key, names, or_itself=True)
    if key.shape.type == "map" or value.shape.type == "map":
        return FALSE
    if value.shape.type in ("int", "bool"):
        if operator.startswith("all"):
            return FALSE
        keys = guarded(is_list(key), keys)

    if operator == "anyin" and key.is_constant and not value.is_constant:
        return for_some(items_of(value, names, or_itself=True), lambda item: _is_among(item, keys))

    def test(item: Value) -> str:
        if value.is_constant and isinstance(value.constant, str):
            key_is_list = key.shape.type == "list"
            return _is_in_text(item, value, is_negated=is_negated, key_is_list=key_is_list)
        found = _is_among(item, items_of(value, names, or_itself=True))
        return negated(found) if is_negated else found

    return for_some(keys, test) if operator.startswith("any") else for_all(keys, test)


def _is_in_text(item: Value, value: Value, *, is_negated: bool, key_is_list: bool) -> str:
    """A membership test whose value is one string: a range such as `1-5`, or a wildcard pattern."""
    if value.constant.lstrip().startswith("["):
        raise Unportable("a list is written as JSON in a string")
    if (span := comparing.RANGE.fullmatch(value.constant)) and not span[2]:
        if is_negated and key_is_list:
            return comparing.satisfies(item, f"{span[1]}!-{span[3]}")
        found = comparing.satisfies(item, value.constant)
    elif key_is_list:
        found = _is_among(item, [ItemSource((), value)])
    else:
        found = matches_glob(as_text(item), value)
    return negated(found) if is_negated else found


def _is_among(item: Value, candidates: list[ItemSource]) -> str:
    """Whether an item equals any candidate. Kyverno allows wildcards on either side."""
    if item.is_constant:
        return for_some(candidates, lambda other: _matches_a_constant(other, [item.constant]))
    unconditional = (source for source in candidates if not source.loops and source.guard == TRUE)
    fixed = [source for source in unconditional if source.item.is_constant]

    def alike(other: Value) -> str:
        forwards = matches_glob(as_text(item), other)
        return any_of(forwards, FALSE if item.glob_free else matches_glob(as_text(other), item))

    constants = [source.item.constant for source in fixed]
    rest = [source for source in candidates if source not in fixed]
    return any_of(_matches_a_constant(item, constants), for_some(rest, alike))


def _matches_a_constant(item: Value, constants: list[Any]) -> str:
    # Kyverno compares with a nested list's printed form, which no value has.
    texts = [printed(entry) for entry in constants if not isinstance(entry, list)]
    if item.is_constant:
        own, matches = printed(item.constant), comparing.glob_matches
        return as_bool(any(matches(text, own) or matches(own, text) for text in texts))
    if item.shape.type == "bool":
        outcomes = (_matches_a_constant(constant(flag), texts) for flag in (True, False))
        return if_else(item.cel, *outcomes)
    found = is_one_of(as_text(item), texts, "*?")
    if item.glob_free or not texts:
        return found
    if len(texts) == 1 and constant(texts[0]).glob_free:
        return matches_glob(literal(texts[0]), item)
    return any_of(found, exists(literal(texts), "it", matches_glob("it", item)))
