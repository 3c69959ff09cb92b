"""Patterns, with their anchors. A pattern passes, fails, or is skipped by a condition."""

import re
from dataclasses import dataclass
from typing import Any

from admission.cel.logic import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    either,
    every,
    given,
    implies,
    negated,
    operand,
    some_item,
)
from admission.errors import Unportable
from admission.kyverno.comparing import NUMBER, matches_glob, meets
from admission.kyverno.expressions import Context, has_variables
from admission.kyverno.shapes import STRING
from admission.kyverno.values import NULL, Value, as_text, for_all, selected, strands_of
from federation.cel.text import glob_test, literal
from federation.errors import quoted
from federation.model.base import Document

_ANCHOR = re.compile(r"([+<=X^]?)\((.+)\)")
_CONDITION, _GLOBAL, _EQUALITY, _NEGATION, _EXISTENCE, _PLAIN = "", "<", "=", "X", "^", None


@dataclass(frozen=True)
class Outcome:
    ok: str
    """It passes or is skipped."""
    skipped: str = FALSE

    @property
    def passes(self) -> str:
        return all_of(self.ok, negated(self.skipped))

    def then(self, later: "Outcome") -> "Outcome":
        """The first that does not pass decides."""
        ok = any_of(self.skipped, all_of(self.ok, later.ok))
        return Outcome(ok, any_of(self.skipped, all_of(self.ok, later.skipped)))


def matched(value: Value, pattern: Any, context: Context) -> Outcome:
    if not isinstance(pattern, dict | list):
        return Outcome(_scalar(value, pattern, context))
    if (
        value.shape.sort not in ("any", "map" if isinstance(pattern, dict) else "list")
        or value.shape.is_scalar
    ):
        return Outcome(FALSE)
    present = value.but(there=TRUE, found=TRUE)
    inner = (
        _map(present, pattern, context)
        if isinstance(pattern, dict)
        else _list(present, pattern, context)
    )
    return Outcome(all_of(value.there, inner.ok), all_of(value.there, inner.skipped))


def any_matched(value: Value, patterns: list[Any], context: Context) -> str:
    outcomes = [matched(value, each, context) for each in patterns]
    return any_of(*(each.passes for each in outcomes), all_of(*(each.skipped for each in outcomes)))


def _parsed(key: str) -> tuple[str | None, str]:
    anchor = _ANCHOR.fullmatch(key.strip())
    if has_variables(key) or (anchor and anchor[1] == "+"):
        raise Unportable(f"the key {quoted(key)} is not supported in a pattern")
    return (anchor[1], anchor[2]) if anchor else (_PLAIN, key)


def _has_anchors(pattern: Any, *sorts: str) -> bool:
    if isinstance(pattern, dict) and any(_parsed(key)[0] in sorts for key in pattern):
        return True
    children = (
        pattern.values()
        if isinstance(pattern, dict)
        else pattern
        if isinstance(pattern, list)
        else ()
    )
    return any(_has_anchors(each, *sorts) for each in children)


def _map(value: Value, pattern: Document, context: Context) -> Outcome:
    """In Kyverno's order: conditions, the other anchors, keys with anchors below, the rest."""
    conditions, anchors, others = [], [], list[Outcome]()
    for key in sorted(pattern):
        sort, name = _parsed(key)
        outcome = _entry(value, sort, name, pattern[key], context)
        if sort == _CONDITION:
            conditions.append(outcome)
        elif sort in (_EQUALITY, _NEGATION, _EXISTENCE):
            anchors.append((outcome, pattern[key]))
        elif sort == _GLOBAL or _has_anchors(
            pattern[key], _CONDITION, _GLOBAL, _EQUALITY, _NEGATION, _EXISTENCE
        ):
            others.insert(0, outcome)
        else:
            others.append(outcome)
    if len(conditions + anchors) > 1 and any(_has_anchors(it, _GLOBAL) for _, it in anchors):
        raise Unportable("a global anchor is below one of several anchors")
    # One anchor that applies outweighs those that are skipped.
    all_skipped = (
        all_of(*(it.skipped for it, _ in anchors)) if anchors and not conditions else FALSE
    )
    steps = [*conditions, Outcome(all_of(*(it.ok for it, _ in anchors)), all_skipped), *others]
    result = Outcome(TRUE)
    for step in reversed(steps):
        result = step.then(result)
    return result


def _entry(parent: Value, sort: str | None, name: str, pattern: Any, context: Context) -> Outcome:
    if re.search("[*?]", name) and parent.cel.endswith(("metadata.labels", "metadata.annotations")):
        # Kyverno tries one matching key at random. We admit only what it would always admit.
        key = context.names.for_items_of(".keys")
        is_named = glob_test(key, name)
        there = some_item(parent.cel, key, is_named)
        each = matched(Value(f"{parent.cel}[{key}]", STRING), pattern, context).ok
        inner = Outcome(every(parent.cel, key, implies(is_named, each)))
        context.names.release(key)
    else:
        child = selected(parent, name)
        if sort is _PLAIN:
            return Outcome(child.there) if pattern == "*" else matched(child, pattern, context)
        there, child = child.found, child.but(there=given(child.found, child.there), found=TRUE)
        inner = (
            Outcome(TRUE)
            if sort == _NEGATION
            else (_existence if sort == _EXISTENCE else matched)(child, pattern, context)
        )
    if sort is _PLAIN:
        return Outcome(either(there, inner.ok, matched(NULL, pattern, context).ok))
    if sort == _NEGATION:
        return Outcome(negated(there))
    if sort in (_CONDITION, _GLOBAL):
        return Outcome(
            TRUE, negated((all_of if sort == _CONDITION else implies)(there, inner.passes))
        )
    return Outcome(implies(there, inner.ok), all_of(there, inner.skipped))


def _existence(value: Value, patterns: Any, context: Context) -> Outcome:
    if not isinstance(patterns, list) or not all(isinstance(each, dict) for each in patterns):
        raise Unportable("an existence anchor takes a list of maps")
    name = context.names.for_items_of(value.cel)
    item = Value(name, value.shape.item)
    found = all_of(
        *(some_item(value.cel, name, matched(item, it, context).passes) for it in patterns)
    )
    context.names.release(name)
    return Outcome(found)


def _list(value: Value, pattern: list[Any], context: Context) -> Outcome:
    """Kyverno holds each item against the pattern's first, and ignores its others."""
    if not pattern or isinstance(pattern[0], list):
        raise Unportable("a pattern has an empty list, or a list of lists")
    name = context.names.for_items_of(value.cel)
    each = matched(Value(name, value.shape.item), pattern[0], context)
    context.names.release(name)
    all_skipped = (
        FALSE
        if each.skipped == FALSE
        else all_of(f"size({value.cel}) != 0", every(value.cel, name, each.skipped))
    )
    return Outcome(every(value.cel, name, each.ok), all_skipped)


def _scalar(value: Value, pattern: Any, context: Context) -> str:
    """A list must match with each of its items."""
    strands = (
        strands_of(value.but(there=TRUE), context.names, or_itself=True)
        if value.there != FALSE
        else []
    )
    result = for_all(strands, lambda item: _leaf(item, pattern, context))
    for loop in (it for strand in strands for it in strand.loops):
        context.names.release(loop.name)
    return either(value.there, result, TRUE if pattern is None else _leaf(NULL, pattern, context))


def _leaf(value: Value, pattern: Any, context: Context) -> str:
    if isinstance(pattern, str):
        if "$(" in pattern:
            raise Unportable("a pattern refers to another with $()")
        return (
            _with_variables(value, pattern, context)
            if has_variables(pattern)
            else meets(value, pattern)
        )
    cel, sort = operand(value.cel), value.shape.sort
    if value is NULL or sort in ("list", "map"):
        return FALSE
    if pattern is None:
        zeros = {"string": f"{cel} == ''", "int": f"{cel} == 0", "bool": negated(cel)}
        return zeros.get(sort, f"{cel} in {literal(['', 0, False])}")
    if isinstance(pattern, bool):
        return {
            "bool": cel if pattern else negated(cel),
            "any": f"{cel} == {literal(pattern)}",
        }.get(sort, FALSE)
    if sort == "int" and float(pattern).is_integer():
        return f"{cel} == {int(pattern)}"
    text = as_text(value)
    return (
        FALSE
        if sort == "bool"
        else all_of(f"{text}.matches({literal(NUMBER)})", f"double({text}) == {float(pattern)}")
    )


def _with_variables(value: Value, pattern: str, context: Context) -> str:
    wanted = context.resolve(pattern.removeprefix("!"))
    if wanted.is_constant:
        return _leaf(
            value, f"!{wanted.constant}" if pattern.startswith("!") else wanted.constant, context
        )
    around = re.sub(r"\{\{.*?\}\}", "", pattern.removeprefix("!"))
    variables = [context.resolve(each) for each in re.findall(r"\{\{.*?\}\}", pattern)]
    if re.search("[|&<>]", around) or not all(
        it.is_plain and it.defined == TRUE for it in variables
    ):
        raise Unportable(f"the pattern {quoted(pattern)} takes its meaning from the object")
    if value is NULL:
        return FALSE
    found = matches_glob(as_text(value), wanted)
    return negated(found) if pattern.startswith("!") else found
