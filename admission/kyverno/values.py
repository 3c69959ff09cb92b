"""The symbolic values on which the translation of a Kyverno rule works.

`tenantry policy import` translates a rule into CEL before any object exists. So a `Value` holds no
data, but the CEL that will give the data at admission. JMESPath yields null for an absent field
where CEL fails, and Kyverno tells a null from a missing key and from an error. So a value also
holds CEL for each of those:

    request.object.spec.hostname, on a Pod

    cel       object.spec.hostname
    present   has(object.spec.hostname)
    found     has(object.spec.hostname)
    valid     true

Two kinds of value have no single CEL expression. A list that is made by a projection is kept as its
`sources`, the loops that reach its items. A value whose type depends on the object, as `a || b`
can, is kept as its `cases`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from admission.cel.logic import FALSE, TRUE, all_of, as_bool, assuming, if_else, implies, operand
from admission.errors import Unportable
from admission.kyverno.shapes import ANY, BOOL, Shape, shape, shape_of_value
from federation.cel.text import is_identifier, literal
from federation.model.paths import lookup

_NO_CONSTANT: Any = object()
_HAVE_REQUIRED_FIELDS = {"V1Pod", "V1PodSpec"}
"""In these types, `spec` or `containers` always exists, so it needs no `has()`."""
_NAMED_BY_DNS_LABELS = {"V1Container", "V1EphemeralContainer", "V1Volume", "V1VolumeMount"}
"""The `name` of these types cannot hold a wildcard. The name of a Role, for example, can."""
_NULL_WHEN_EMPTY = {
    ("V1ClusterRole", "rules"),
    ("V1Role", "rules"),
    ("V1EndpointSlice", "endpoints"),
    ("V1EndpointSlice", "ports"),
    ("V1ProjectedVolumeSource", "sources"),
}
"""Fields, by type, that can exist and yet be null, so that `has()` is not enough."""
_RESERVED_NAMES = {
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
"""Names that a loop variable must not take, since the CEL uses them for something else."""


@dataclass(frozen=True)
class Loop:
    """A CEL macro that binds `name` to each of `items`, if `guard` holds."""

    guard: str
    items: str
    name: str


@dataclass(frozen=True)
class ItemSource:
    """Some items of a list: `item` at each turn of the nested loops, wherever `guard` holds."""

    loops: tuple[Loop, ...]
    item: "Value"
    guard: str = TRUE


@dataclass(frozen=True)
class Value:
    cel: str = ""
    """Empty for a value that exists only as its sources, cases or members."""
    shape: Shape = ANY
    present: str = TRUE
    """CEL for whether it is not null. Only then may `cel` be evaluated."""
    found: str = TRUE
    """CEL for whether no key was missing. Outside an operator, that is an error in Kyverno."""
    valid: str = TRUE
    """CEL for whether every function got a usable argument. If not, that is always an error."""
    constant: Any = _NO_CONSTANT
    glob_free: bool = False
    """Its text can never hold a wildcard, so it can be compared with `==`."""
    sources: tuple[ItemSource, ...] | None = None
    cases: tuple[tuple[str, "Value"], ...] = ()
    """Conditions with values. The first that holds gives the value, and the last always holds."""
    members: Mapping[str, "Value"] = field(default_factory=dict)
    """Fields that are not simply selected from `cel`."""

    @property
    def is_constant(self) -> bool:
        return self.constant is not _NO_CONSTANT

    @property
    def defined(self) -> str:
        return all_of(self.valid, self.found)

    def but(self, **changes: Any) -> "Value":
        return replace(self, **changes)

    def tested(self, test: Callable[["Value"], str], if_null: str = FALSE) -> str:
        """CEL that applies `test` to the value, whichever case it is, or is `if_null` for null."""
        if not self.cases and self.present == FALSE:
            return if_null
        if not self.cases:
            return if_else(self.present, assuming(self.present, test(self)), if_null)
        return _first_that_holds(self.cases, lambda case: case.tested(test, if_null))

    def mapped(self, change: Callable[["Value"], "Value"]) -> "Value":
        if not self.cases:
            return change(self)
        changed = choice(*((condition, case.mapped(change)) for condition, case in self.cases))
        return changed.but(valid=all_of(self.valid, changed.valid))


class LoopNames:
    """Gives out the names of loop variables, so that none hides another."""

    def __init__(self) -> None:
        self._used = set(_RESERVED_NAMES)

    def for_items_of(self, items: str) -> str:
        words = re.findall(r"\.([a-z][A-Za-z]+)", items)
        stem = re.sub(r"ies$", "y", words[-1]).removesuffix("s") if words else "item"
        stem = stem if is_identifier(stem) else "item"
        candidates = (f"{stem}{number if number > 1 else ''}" for number in range(1, 999))
        name = next(candidate for candidate in candidates if candidate not in self._used)
        self._used.add(name)
        return name

    def release(self, name: str) -> None:
        self._used.remove(name)


NULL = Value("null", present=FALSE, constant=None)


def constant(value: Any) -> Value:
    if value is None:
        return NULL
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    sources = None
    if isinstance(value, list):
        sources = tuple(ItemSource((), constant(item)) for item in value)
    cel, glob_free = literal(value), not re.search("[*?]", str(value))
    return Value(cel, shape_of_value(value), constant=value, sources=sources, glob_free=glob_free)


def boolean(cel: str, **more: Any) -> Value:
    return Value(cel, BOOL, glob_free=True, **more)


def lazy_list(sources: list[ItemSource], **more: Any) -> Value:
    """A list with no CEL of its own, which is kept as the loops that reach its items."""
    return Value(shape=shape("list[?]"), sources=tuple(sources), **more)


def choice(*cases: tuple[str, Value]) -> Value:
    """The value of the first condition that holds. Scalars of one type merge into one `?:`."""
    cases = tuple(case for case in cases if case[0] != FALSE)
    cases = cases[: [condition for condition, _ in cases].index(TRUE) + 1]
    values = [value for _, value in cases]

    def chosen(part: str) -> str:
        return _first_that_holds(cases, attrgetter(part))

    if len(values) == 1:
        return values[0]
    states: dict[str, Any] = {name: chosen(name) for name in ("present", "found", "valid")}
    json_types = {value.shape.type for value in values}
    is_one_scalar_type = len(json_types) == 1 and json_types <= {"string", "int", "bool"}
    if not is_one_scalar_type or any(value.cases for value in values):
        return Value(cases=cases, **states)
    glob_free = all(value.glob_free for value in values)
    return Value(chosen("cel"), values[0].shape, glob_free=glob_free, **states)


def _first_that_holds(cases: tuple[tuple[str, Value], ...], cel_of: Callable[[Value], str]) -> str:
    """A chain of `?:` that gives `cel_of` the first case whose condition holds."""
    *earlier, (_, last) = cases
    result = cel_of(last)
    for condition, value in reversed(earlier):
        result = if_else(condition, assuming(condition, cel_of(value)), result)
    return result


def selected(parent: Value, name: str) -> Value:
    """The field `name` of a value."""
    if name in parent.members:
        child = parent.members[name]
    elif parent.is_constant:
        is_missing = isinstance(parent.constant, dict) and name not in parent.constant
        child = constant(lookup(parent.constant, (name,))).but(found=as_bool(not is_missing))
    elif not parent.cel and parent.sources is None:
        raise Unportable(f"{name} is not known to an API server")
    elif parent.shape.type not in ("map", "any"):
        child = NULL
    else:
        base, is_field = operand(parent.cel), is_identifier(name) or name == "namespace"
        cel = f"{base}.{name}" if is_field else f"{base}[{literal(name)}]"
        has = f"has({cel})" if is_field else f"{literal(name)} in {base}"
        inner, owners = parent.shape.field(name), parent.shape.models
        if name in ("spec", "containers") and owners and owners <= _HAVE_REQUIRED_FIELDS:
            has = TRUE
        is_nullable = any((owner, name) in _NULL_WHEN_EMPTY for owner in owners)
        present = all_of(has, f"dyn({cel}) != null") if is_nullable else has
        is_a_name = name in ("apiVersion", "kind", "namespace", "name")
        has_dns_name = is_a_name and bool(owners) and owners <= _NAMED_BY_DNS_LABELS
        glob_free = inner.type in ("int", "bool") or has_dns_name
        child = Value(cel, inner, present, has, glob_free=glob_free)
    # A field of null is null, and no error.
    found = all_of(parent.found, implies(assuming(parent.found, parent.present), child.found))
    return child.but(present=all_of(parent.present, child.present), found=found, valid=parent.valid)


def as_text(value: Value) -> str:
    if value.is_constant:
        return literal(printed(value.constant))
    if value.shape.type in ("list", "map"):
        raise Unportable("a list or a map is used as text")
    return operand(value.cel) if value.shape.type == "string" else f"string({value.cel})"


def printed(value: object) -> str:
    """A constant as Kyverno prints it."""
    if isinstance(value, list | dict) or value is None:
        raise Unportable("a list, a map or null is used as text")
    return str(value).lower() if isinstance(value, bool) else str(value)
