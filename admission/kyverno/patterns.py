"""Translates a Kyverno pattern into CEL.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). `present` is CEL for whether it is
not null, and `found` for whether its key exists. `Unportable` means that the rule cannot be
translated.

A pattern has the shape of the object, with tests at its leaves. Matching it passes, fails, or is
skipped, and a skipped pattern admits the request. An anchor on a key changes what the key means:

    (key)    conditional: unless this matches, the enclosing map is skipped
    <(key)   global: unless this matches, the whole pattern is skipped
    =(key)   equality: if the key exists, it must match
    X(key)   negation: the key must not exist
    ^(key)   existence: at least one item of the list must match

So each part of a pattern gives two expressions, `ok` and `skipped`. For `{"=(hostPID)": false}`,
`ok` is `!has(spec.hostPID) || !spec.hostPID`, and `skipped` is `false`.
"""

import re
from dataclasses import dataclass
from typing import Any

from admission.cel.logic import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    assuming,
    exists,
    for_every,
    if_else,
    implies,
    negated,
    operand,
)
from admission.errors import Unportable
from admission.kyverno.comparing import as_numbers, matches_glob, satisfies
from admission.kyverno.expressions import Context, has_variables
from admission.kyverno.lists import for_all, items_of
from admission.kyverno.shapes import STRING
from admission.kyverno.values import NULL, Value, as_text, selected
from federation.cel.text import glob_test, literal
from federation.errors import quoted

_ANCHOR = re.compile(r"([+<=X^]?)\((.+)\)")
_CONDITION, _GLOBAL, _EQUALITY, _NEGATION, _EXISTENCE, _PLAIN = "", "<", "=", "X", "^", None
_ANCHORS = (_CONDITION, _GLOBAL, _EQUALITY, _NEGATION, _EXISTENCE)


@dataclass(frozen=True)
class PatternResult:
    ok: str
    """CEL that is true if the pattern passes or is skipped."""
    skipped: str = FALSE

    @property
    def passes(self) -> str:
        return all_of(self.ok, negated(self.skipped))

    def then(self, later: "PatternResult") -> "PatternResult":
        """Both in order: the first that does not pass decides."""
        ok = any_of(self.skipped, all_of(self.ok, later.ok))
        return PatternResult(ok, any_of(self.skipped, all_of(self.ok, later.skipped)))


def matched(value: Value, pattern: Any, context: Context) -> PatternResult:
    if not isinstance(pattern, dict | list):
        return PatternResult(_match_scalar(value, pattern, context))
    expected, match = ("map", _match_map) if isinstance(pattern, dict) else ("list", _match_list)
    if value.shape.type not in ("any", expected) or value.shape.is_scalar:
        return PatternResult(FALSE)
    inner = match(value.but(present=TRUE, found=TRUE), pattern, context)
    return PatternResult(all_of(value.present, inner.ok), all_of(value.present, inner.skipped))


def any_matched(value: Value, patterns: list[Any], context: Context) -> str:
    """CEL for `anyPattern`: one of the patterns passes, or all are skipped."""
    outcomes = [matched(value, pattern, context) for pattern in patterns]
    all_skipped = all_of(*(outcome.skipped for outcome in outcomes))
    return any_of(*(outcome.passes for outcome in outcomes), all_skipped)


def _parse_key(key: str) -> tuple[str | None, str]:
    """A key's anchor and its name."""
    anchor = _ANCHOR.fullmatch(key.strip())
    if has_variables(key) or (anchor and anchor[1] == "+"):
        raise Unportable(f"the key {quoted(key)} is not supported in a pattern")
    return (anchor[1], anchor[2]) if anchor else (_PLAIN, key)


def _has_anchors(pattern: Any, *anchors: str) -> bool:
    if isinstance(pattern, dict):
        has_own = any(_parse_key(key)[0] in anchors for key in pattern)
        return has_own or _has_anchors([*pattern.values()], *anchors)
    return isinstance(pattern, list) and any(_has_anchors(item, *anchors) for item in pattern)


def _match_map(value: Value, pattern: Any, context: Context) -> PatternResult:
    """In Kyverno's order: conditions, the other anchors, keys with anchors below, the rest."""
    conditions, anchors, others = [], [], list[PatternResult]()
    for key in sorted(pattern):
        anchor, name = _parse_key(key)
        outcome = _match_entry(value, anchor, name, pattern[key], context)
        if anchor == _CONDITION:
            conditions.append(outcome)
        elif anchor in (_EQUALITY, _NEGATION, _EXISTENCE):
            anchors.append((outcome, pattern[key]))
        elif anchor == _GLOBAL or _has_anchors(pattern[key], *_ANCHORS):
            others.insert(0, outcome)
        else:
            others.append(outcome)
    if len(conditions + anchors) > 1 and any(_has_anchors(below, _GLOBAL) for _, below in anchors):
        raise Unportable("a global anchor is below one of several anchors")
    # One anchor that applies outweighs those that are skipped.
    skipped = all_of(*(outcome.skipped for outcome, _ in anchors))
    all_skipped = skipped if anchors and not conditions else FALSE
    anchored = PatternResult(all_of(*(outcome.ok for outcome, _ in anchors)), all_skipped)
    steps = [*conditions, anchored, *others]
    result = PatternResult(TRUE)
    for step in reversed(steps):
        result = step.then(result)
    return result


def _match_entry(
    parent: Value, anchor: str | None, name: str, pattern: Any, context: Context
) -> PatternResult:
    if re.search("[*?]", name) and parent.cel.endswith(("metadata.labels", "metadata.annotations")):
        # Kyverno tries one matching key at random. We admit only what it would always admit.
        key = context.names.for_items_of(".keys")
        is_named = glob_test(key, name)
        present = exists(parent.cel, key, is_named)
        key_matches = matched(Value(f"{parent.cel}[{key}]", STRING), pattern, context).ok
        inner = PatternResult(for_every(parent.cel, key, implies(is_named, key_matches)))
        context.names.release(key)
    else:
        child = selected(parent, name)
        if anchor is _PLAIN and pattern == "*":
            return PatternResult(child.present)
        if anchor is _PLAIN:
            return matched(child, pattern, context)
        present = child.found
        child = child.but(present=assuming(present, child.present), found=TRUE)
        match = _match_existence if anchor == _EXISTENCE else matched
        inner = PatternResult(TRUE) if anchor == _NEGATION else match(child, pattern, context)
    if anchor is _PLAIN:
        return PatternResult(if_else(present, inner.ok, matched(NULL, pattern, context).ok))
    if anchor == _NEGATION:
        return PatternResult(negated(present))
    if anchor in (_CONDITION, _GLOBAL):
        applies = (all_of if anchor == _CONDITION else implies)(present, inner.passes)
        return PatternResult(TRUE, negated(applies))
    return PatternResult(implies(present, inner.ok), all_of(present, inner.skipped))


def _match_existence(value: Value, patterns: Any, context: Context) -> PatternResult:
    if not isinstance(patterns, list) or not all(isinstance(pattern, dict) for pattern in patterns):
        raise Unportable("an existence anchor takes a list of maps")
    name = context.names.for_items_of(value.cel)
    item = Value(name, value.shape.item)
    passing = (matched(item, pattern, context).passes for pattern in patterns)
    found = all_of(*(exists(value.cel, name, passes) for passes in passing))
    context.names.release(name)
    return PatternResult(found)


def _match_list(value: Value, pattern: Any, context: Context) -> PatternResult:
    """Kyverno matches each item against the pattern's first item, and ignores any others."""
    if not pattern or isinstance(pattern[0], list):
        raise Unportable("a pattern has an empty list, or a list of lists")
    name = context.names.for_items_of(value.cel)
    item = matched(Value(name, value.shape.item), pattern[0], context)
    context.names.release(name)
    all_skipped = all_of(f"size({value.cel}) != 0", for_every(value.cel, name, item.skipped))
    all_skipped = FALSE if item.skipped == FALSE else all_skipped
    return PatternResult(for_every(value.cel, name, item.ok), all_skipped)


def _match_scalar(value: Value, pattern: Any, context: Context) -> str:
    """Match a scalar pattern. If the value is a list, each of its items must match."""
    sources = []
    if value.present != FALSE:
        sources = items_of(value.but(present=TRUE), context.names, or_itself=True)
    result = for_all(sources, lambda item: _match_leaf(item, pattern, context))
    for loop in (loop for source in sources for loop in source.loops):
        context.names.release(loop.name)
    if_null = TRUE if pattern is None else _match_leaf(NULL, pattern, context)
    return if_else(value.present, result, if_null)


def _match_leaf(value: Value, pattern: Any, context: Context) -> str:
    if isinstance(pattern, str):
        if "$(" in pattern:
            raise Unportable("a pattern refers to another with $()")
        if has_variables(pattern):
            return _match_with_variables(value, pattern, context)
        return satisfies(value, pattern)
    cel, type_ = operand(value.cel), value.shape.type
    if value is NULL or type_ in ("list", "map"):
        return FALSE
    if pattern is None:
        zeros = {"string": f"{cel} == ''", "int": f"{cel} == 0", "bool": negated(cel)}
        return zeros.get(type_, f"{cel} in {literal(['', 0, False])}")
    if isinstance(pattern, bool):
        tests = {"bool": cel if pattern else negated(cel), "any": f"{cel} == {literal(pattern)}"}
        return tests.get(type_, FALSE)
    if type_ == "int" and float(pattern).is_integer():
        return f"{cel} == {int(pattern)}"
    return FALSE if type_ == "bool" else as_numbers(as_text(value), "==", pattern)


def _match_with_variables(value: Value, pattern: str, context: Context) -> str:
    wanted = context.resolve(pattern.removeprefix("!"))
    if wanted.is_constant:
        filled = f"!{wanted.constant}" if pattern.startswith("!") else wanted.constant
        return _match_leaf(value, filled, context)
    around = re.sub(r"\{\{.*?\}\}", "", pattern.removeprefix("!"))
    variables = [context.resolve(text) for text in re.findall(r"\{\{.*?\}\}", pattern)]
    are_plain = all(variable.glob_free and variable.defined == TRUE for variable in variables)
    if re.search("[|&<>]", around) or not are_plain:
        raise Unportable(f"the pattern {quoted(pattern)} takes its meaning from the object")
    if value is NULL:
        return FALSE
    found = matches_glob(as_text(value), wanted)
    return negated(found) if pattern.startswith("!") else found
