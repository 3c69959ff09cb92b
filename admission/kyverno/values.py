"""A value that a rule refers to, as CEL, with the conditions under which there is one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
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
from admission.kyverno.shapes import ANY, BOOL, Shape, shape, shape_of_value
from federation.cel.text import is_identifier, literal
from federation.model.paths import lookup

_NO_CONSTANT: Any = object()
_ALWAYS_FILLED = {"V1Pod", "V1PodSpec"}
_NULL_WHEN_EMPTY = {
    ("V1ClusterRole", "rules"),
    ("V1Role", "rules"),
    ("V1EndpointSlice", "endpoints"),
    ("V1EndpointSlice", "ports"),
    ("V1ProjectedVolumeSource", "sources"),
}
_TAKEN = {
    "object",
    "oldObject",
    "request",
    "params",
    "variables",
    "authorizer",
    "format",
    "it",
    "type",
    "list",
    "map",
    "string",
    "int",
}


@dataclass(frozen=True)
class Loop:
    guard: str
    items: str
    name: str


@dataclass(frozen=True)
class Strand:
    """The items that some nested loops reach. CEL in Kubernetes 1.30 cannot flatten a list."""

    loops: tuple[Loop, ...]
    item: "Value"
    guard: str = TRUE


@dataclass(frozen=True)
class Value:
    cel: str = ""
    """Empty for a list that exists only as its strands."""
    shape: Shape = ANY
    there: str = TRUE
    """It is not null. Only then may `cel` be run."""
    found: str = TRUE
    """No key was missing. That is an error to Kyverno, unless an operator takes it for null."""
    sound: str = TRUE
    """No function got the wrong argument, which is always an error."""
    constant: Any = _NO_CONSTANT
    is_plain: bool = False
    """As text, it never holds a wildcard."""
    strands: tuple[Strand, ...] | None = None
    cases: tuple[tuple[str, "Value"], ...] = ()
    """If any, it is the first whose condition holds. The last always does."""
    members: Mapping[str, "Value"] = field(default_factory=dict)
    """Fields that are not simply selected from `cel`."""

    @property
    def is_constant(self) -> bool:
        return self.constant is not _NO_CONSTANT

    @property
    def defined(self) -> str:
        return all_of(self.sound, self.found)

    def but(self, **changes: Any) -> "Value":
        return replace(self, **changes)

    def tested(self, test: Callable[["Value"], str], if_null: str = FALSE) -> str:
        if not self.cases:
            return (
                if_null
                if self.there == FALSE
                else either(self.there, given(self.there, test(self)), if_null)
            )
        *earlier, (_, last) = self.cases
        result = last.tested(test, if_null)
        for condition, value in reversed(earlier):
            result = either(condition, given(condition, value.tested(test, if_null)), result)
        return result

    def mapped(self, change: Callable[["Value"], "Value"]) -> "Value":
        if not self.cases:
            return change(self)
        changed = choice(*((condition, each.mapped(change)) for condition, each in self.cases))
        return changed.but(sound=all_of(self.sound, changed.sound))


class Names:
    """For loop variables, so that none hides another."""

    def __init__(self) -> None:
        self._used = set(_TAKEN)

    def for_items_of(self, items: str) -> str:
        words = re.findall(r"\.([a-z][A-Za-z]+)", items)
        stem = re.sub(r"ies$", "y", words[-1]).removesuffix("s") if words else "item"
        stem = stem if is_identifier(stem) else "item"
        name = next(
            it for at in range(1, 999) if (it := f"{stem}{at if at > 1 else ''}") not in self._used
        )
        self._used.add(name)
        return name

    def release(self, name: str) -> None:
        self._used.remove(name)


NULL = Value("null", there=FALSE, constant=None)


def constant(value: Any) -> Value:
    if value is None:
        return NULL
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    strands = (
        tuple(Strand((), constant(each)) for each in value) if isinstance(value, list) else None
    )
    is_plain = not re.search("[*?]", str(value))
    return Value(
        literal(value), shape_of_value(value), constant=value, strands=strands, is_plain=is_plain
    )


def truth(cel: str, **more: Any) -> Value:
    return Value(cel, BOOL, is_plain=True, **more)


def stream(strands: list[Strand], **more: Any) -> Value:
    return Value(shape=shape("list[?]"), strands=tuple(strands), **more)


def choice(*cases: tuple[str, Value]) -> Value:
    """One value, where the cases are scalars of one sort."""
    cases = tuple(each for each in cases if each[0] != FALSE)
    cases = cases[: [condition for condition, _ in cases].index(TRUE) + 1]
    values = [value for _, value in cases]

    def chosen(part: Callable[[Value], str]) -> str:
        result = part(values[-1])
        for condition, value in reversed(cases[:-1]):
            result = either(condition, given(condition, part(value)), result)
        return result

    if len(values) == 1:
        return values[0]
    states: dict[str, Any] = {
        name: chosen(attrgetter(name)) for name in ("there", "found", "sound")
    }
    sorts = {each.shape.sort for each in values}
    if len(sorts) > 1 or not sorts <= {"string", "int", "bool"} or any(it.cases for it in values):
        return Value(cases=cases, **states)
    return Value(
        chosen(attrgetter("cel")),
        values[0].shape,
        is_plain=all(it.is_plain for it in values),
        **states,
    )


def selected(parent: Value, name: str) -> Value:
    if name in parent.members:
        child = parent.members[name]
    elif parent.is_constant:
        is_missing = isinstance(parent.constant, dict) and name not in parent.constant
        child = constant(lookup(parent.constant, (name,))).but(found=str(not is_missing).lower())
    elif not parent.cel and parent.strands is None:
        raise Unportable(f"{name} is not known to an API server")
    elif parent.shape.sort not in ("map", "any"):
        child = NULL
    else:
        base, is_a_word = operand(parent.cel), is_identifier(name) or name == "namespace"
        cel = f"{base}.{name}" if is_a_word else f"{base}[{literal(name)}]"
        has = f"has({cel})" if is_a_word else f"{literal(name)} in {base}"
        inner, owners = parent.shape.field(name), parent.shape.types
        if name in ("spec", "containers") and owners and owners <= _ALWAYS_FILLED:
            has = TRUE
        is_nullable = any((each, name) in _NULL_WHEN_EMPTY for each in owners)
        there = all_of(has, f"dyn({cel}) != null") if is_nullable else has
        is_a_name = name in ("apiVersion", "kind", "namespace") or (
            name == "name" and parent.shape.has_fixed_keys
        )
        child = Value(
            cel,
            inner,
            there,
            has,
            is_plain=inner.sort in ("int", "bool") or (is_a_name and _names_nothing_else(parent)),
        )
    # A field of null is null, and no error.
    found = all_of(parent.found, implies(given(parent.found, parent.there), child.found))
    return child.but(there=all_of(parent.there, child.there), found=found, sound=parent.sound)


def _names_nothing_else(parent: Value) -> bool:
    """Names of these must be DNS labels, where a role's may be anything."""
    return bool(parent.shape.types) and parent.shape.types <= {
        "V1Container",
        "V1EphemeralContainer",
        "V1Volume",
        "V1VolumeMount",
    }


def strands_of(value: Value, names: Names, *, or_itself: bool = False) -> list[Strand]:
    """Its items. With `or_itself`, what is not a list is its only item."""
    if value.cases:
        strands, earlier = [], TRUE
        for condition, each in value.cases:
            strands += guarded(
                all_of(earlier, condition), strands_of(each, names, or_itself=or_itself)
            )
            earlier = all_of(earlier, negated(condition))
        return strands
    if value.strands is not None:
        return guarded(value.there if value.cel else TRUE, list(value.strands))
    if value.there == FALSE:
        return []
    if value.shape.sort != "list" and (value.shape.sort != "any" or value.shape.is_scalar):
        return (
            [Strand((), value.but(there=TRUE, found=TRUE, sound=TRUE), value.there)]
            if or_itself
            else []
        )
    items, guard = value.cel, value.there
    if value.shape.sort == "any":
        items = f"type({items}) == list ? {items} : [{items}]" if or_itself else items
        guard = guard if or_itself else is_a_list(value)
    name = names.for_items_of(value.cel)
    inner = value.shape.item
    return [Strand((Loop(guard, items, name),), Value(name, inner, is_plain=inner.sort == "int"))]


def is_a_list(value: Value) -> str:
    def test(case: Value) -> str:
        is_unknown = case.shape.sort == "any" and not case.shape.is_scalar
        return f"type({case.cel}) == list" if is_unknown else str(case.shape.sort == "list").lower()

    return value.tested(test)


def guarded(guard: str, strands: list[Strand]) -> list[Strand]:
    return [
        replace(
            it, loops=(replace(it.loops[0], guard=all_of(guard, it.loops[0].guard)), *it.loops[1:])
        )
        if it.loops
        else replace(it, guard=all_of(guard, it.guard))
        for it in strands
        if guard != FALSE
    ]


def for_some(strands: list[Strand], test: Callable[[Value], str]) -> str:
    results = []
    for strand in strands:
        result = all_of(strand.guard, strand.item.tested(test))
        for loop in reversed(strand.loops):
            result = all_of(loop.guard, some_item(loop.items, loop.name, result))
        results.append(result)
    return any_of(*results)


def for_all(strands: list[Strand], test: Callable[[Value], str]) -> str:
    results = []
    for strand in strands:
        result = implies(strand.guard, strand.item.tested(test, if_null=TRUE))
        for loop in reversed(strand.loops):
            result = implies(loop.guard, every(loop.items, loop.name, result))
        results.append(result)
    return all_of(*results)


def count(strands: list[Strand]) -> str:
    terms = []
    for strand in strands:
        total = either(strand.guard, "1", "0")
        for loop in reversed(strand.loops):
            items = operand(loop.items)
            if loop is strand.loops[-1]:
                total = (
                    f"size({items})"
                    if total == "1"
                    else f"size({items}.filter({loop.name}, {strand.guard}))"
                )
            else:
                total = f"{items}.map({loop.name}, {total}).sum()"
            total = either(loop.guard, total, "0")
        terms.append(total)
    return terms[0] if len(terms) == 1 else " + ".join(map(operand, terms)) or "0"


def is_truthy(value: Value) -> str:
    def test(case: Value) -> str:
        if case.is_constant:
            return str(
                case.constant not in (None, "", [], {}) and case.constant is not False
            ).lower()
        if case.strands is not None:
            return any_of(*(_is_inhabited(each) for each in case.strands))
        cel = operand(case.cel)
        match case.shape.sort:
            case "bool" | "int":
                return case.cel if case.shape.sort == "bool" else TRUE
            case "list" | "map":
                return (
                    f"size(dyn({cel})) != 0" if case.shape.has_fixed_keys else f"size({cel}) != 0"
                )
            case _ if case.shape.is_scalar:
                return f"{cel} != ''"
        return f"!({cel} in {literal([False, '', [], {}])})"

    return value.tested(test)


def as_text(value: Value) -> str:
    if value.is_constant:
        return literal(printed(value.constant))
    if value.shape.sort in ("list", "map"):
        raise Unportable("a list or a map is used as text")
    return operand(value.cel) if value.shape.sort == "string" else f"string({value.cel})"


def printed(value: object) -> str:
    if isinstance(value, list | dict) or value is None:
        raise Unportable("a list, a map or null is used as text")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_inhabited(strand: Strand) -> str:
    return for_some([replace(strand, item=truth(TRUE))], lambda _: TRUE)
