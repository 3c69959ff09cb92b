"""CEL over the items of a list in a Kyverno rule: some, all, and how many.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). `present` is CEL for whether it is
not null. A value with `cases` is one of several, chosen by conditions. A guard is CEL that must
hold for a loop or an item to count.

JMESPath can project and flatten lists, but CEL in Kubernetes 1.30 cannot flatten. So such a list is
never built. It is kept as its item sources, each of which is some nested loops and the item that
they reach. A test is then written inside those loops. For example, `for_some` over
`spec.containers[].ports[]` gives, apart from the tests that the fields exist:

    spec.containers.exists(container, container.ports.exists(port, TEST))
"""

from collections.abc import Callable
from dataclasses import replace

from admission.cel.logic import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    as_bool,
    exists,
    for_every,
    if_else,
    implies,
    negated,
    operand,
)
from admission.kyverno.values import ItemSource, Loop, LoopNames, Value, boolean
from federation.cel.text import literal


def items_of(value: Value, names: LoopNames, *, or_itself: bool = False) -> list[ItemSource]:
    """The sources of a list's items. With `or_itself`, any other value is its own only item."""
    if value.cases:
        sources, earlier = [], TRUE
        for condition, case in value.cases:
            own = items_of(case, names, or_itself=or_itself)
            sources += guarded(all_of(earlier, condition), own)
            earlier = all_of(earlier, negated(condition))
        return sources
    if value.sources is not None:
        return guarded(value.present if value.cel else TRUE, list(value.sources))
    if value.present == FALSE:
        return []
    if value.shape.type != "list" and (value.shape.type != "any" or value.shape.is_scalar):
        itself = value.but(present=TRUE, found=TRUE, valid=TRUE)
        return [ItemSource((), itself, value.present)] if or_itself else []
    items, guard = value.cel, value.present
    if value.shape.type == "any":
        items = f"type({items}) == list ? {items} : [{items}]" if or_itself else items
        guard = guard if or_itself else is_list(value)
    name, inner = names.for_items_of(value.cel), value.shape.item
    item = Value(name, inner, glob_free=inner.type == "int")
    return [ItemSource((Loop(guard, items, name),), item)]


def is_list(value: Value) -> str:
    def test(case: Value) -> str:
        is_unknown = case.shape.type == "any" and not case.shape.is_scalar
        return f"type({case.cel}) == list" if is_unknown else as_bool(case.shape.type == "list")

    return value.tested(test)


def guarded(guard: str, sources: list[ItemSource]) -> list[ItemSource]:
    """The same sources, but empty unless `guard` holds."""

    def narrowed(source: ItemSource) -> ItemSource:
        if not source.loops:
            return replace(source, guard=all_of(guard, source.guard))
        outer, *inner = source.loops
        return replace(source, loops=(replace(outer, guard=all_of(guard, outer.guard)), *inner))

    return [] if guard == FALSE else [*map(narrowed, sources)]


def for_some(sources: list[ItemSource], test: Callable[[Value], str]) -> str:
    results = []
    for source in sources:
        result = all_of(source.guard, source.item.tested(test))
        for loop in reversed(source.loops):
            result = all_of(loop.guard, exists(loop.items, loop.name, result))
        results.append(result)
    return any_of(*results)


def for_all(sources: list[ItemSource], test: Callable[[Value], str]) -> str:
    results = []
    for source in sources:
        result = implies(source.guard, source.item.tested(test, if_null=TRUE))
        for loop in reversed(source.loops):
            result = implies(loop.guard, for_every(loop.items, loop.name, result))
        results.append(result)
    return all_of(*results)


def count(sources: list[ItemSource]) -> str:
    terms = []
    for source in sources:
        total = if_else(source.guard, "1", "0")
        for loop in reversed(source.loops):
            items = operand(loop.items)
            if loop is not source.loops[-1]:
                total = f"{items}.map({loop.name}, {total}).sum()"
            elif total == "1":
                total = f"size({items})"
            else:
                total = f"size({items}.filter({loop.name}, {source.guard}))"
            total = if_else(loop.guard, total, "0")
        terms.append(total)
    return terms[0] if len(terms) == 1 else " + ".join(map(operand, terms)) or "0"


def is_truthy(value: Value) -> str:
    """CEL for JMESPath's truth: null, false and anything empty are false, but 0 is true."""

    def test(case: Value) -> str:
        if case.is_constant:
            return as_bool(case.constant not in (None, "", [], {}) and case.constant is not False)
        if case.sources is not None:
            return any_of(*(_has_items(source) for source in case.sources))
        cel = operand(case.cel)
        match case.shape.type:
            case "bool" | "int":
                return case.cel if case.shape.type == "bool" else TRUE
            case "list" | "map":
                sized = f"dyn({cel})" if case.shape.has_fixed_keys else cel
                return f"size({sized}) != 0"
            case _ if case.shape.is_scalar:
                return f"{cel} != ''"
        return f"!({cel} in {literal([False, '', [], {}])})"

    return value.tested(test)


def _has_items(source: ItemSource) -> str:
    return for_some([replace(source, item=boolean(TRUE))], lambda _: TRUE)
