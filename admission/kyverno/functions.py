"""Translates the JMESPath functions that have an exact counterpart in CEL.

This is part of `tenantry policy import`. Each function here takes and returns `Value`s, which hold
the CEL that will give the data at admission. For example, `length(request.object.spec.containers)`
becomes `size(object.spec.containers)`. A null argument is an error in JMESPath, so `call` makes the
result valid only if no argument is null.

A list that JMESPath makes by a projection has no CEL of its own: it is a `lazy_list`, kept as the
loops that reach its items. `LoopNames` gives out the variables of those loops. A `glob_free` value
can never hold a wildcard. `Unportable` means that the rule cannot be translated.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature

from admission.cel.logic import FALSE, all_of, as_bool, if_else, operand
from admission.errors import Unportable
from admission.kyverno.comparing import matches_glob
from admission.kyverno.lists import count, for_some, items_of
from admission.kyverno.shapes import INT, STRING, shape
from admission.kyverno.values import (
    NULL,
    ItemSource,
    Loop,
    LoopNames,
    Value,
    as_text,
    boolean,
    constant,
    lazy_list,
)

Function = Callable[..., Value]

_ALWAYS_ASCII = re.compile(r"\.labels(\.\w+|\[.*\])$|\.metadata\.(name|namespace)$")
"""Matches CEL that reads a label, a name or a namespace."""


def named(name: str) -> Function:
    if name not in _FUNCTIONS:
        raise Unportable(f"the function {name}() is not supported")
    return _FUNCTIONS[name]


def call(function: Function, arguments: Sequence[Value], names: LoopNames) -> Value:
    if len(signature(function).parameters) != 1 + len(arguments):
        raise Unportable("a function has the wrong number of arguments")
    for index, argument in enumerate(arguments):
        if argument.cases:
            before, after = arguments[:index], arguments[index + 1 :]
            return argument.mapped(lambda case: call(function, [*before, case, *after], names))  # noqa: B023
    valid = all_of(*(argument.valid for argument in arguments))
    if function is not _to_array:  # The others fail on null.
        valid = all_of(valid, *(argument.present for argument in arguments))
    if valid == FALSE:
        return NULL.but(valid=FALSE)
    result = function(names, *arguments)
    return result.but(valid=all_of(valid, result.valid))


def same(one: Value, other: Value) -> str:
    """JMESPath's equality, of two values that are not null."""
    if not (one.cel and other.cel):
        raise Unportable("a projection is compared as a whole")
    json_types = {one.shape.type, other.shape.type} - {"any"}
    if len(json_types) > 1:
        return FALSE
    if one.is_constant and other.is_constant:
        return as_bool(one.constant == other.constant)
    if one.shape.type == "bool" and other.is_constant:
        return if_else(one.cel, *(as_bool(other.constant == flag) for flag in (True, False)))
    return f"{operand(one.cel)} == {operand(other.cel)}"


def _string_operand(value: Value) -> str:
    if value.shape.type not in ("string", "any"):
        raise Unportable("a function for text is used on something else")
    return operand(value.cel)


def _length(names: LoopNames, value: Value) -> Value:
    if value.is_constant and not isinstance(value.constant, int | float):
        return constant(len(value.constant))
    cel = f"size({value.cel})" if value.cel else count(items_of(value, names))
    return Value(cel, INT, glob_free=True)


def _contains(names: LoopNames, whole: Value, part: Value) -> Value:
    def in_text() -> str:
        return f"{_string_operand(whole)}.contains({_string_operand(part)})"

    if whole.shape.type == "string":
        return boolean(in_text())
    if not whole.cel or whole.is_constant:
        return boolean(for_some(items_of(whole, names), lambda item: same(item, part)))
    listed = f"{operand(part.cel)} in {operand(whole.cel)}"
    if whole.shape.type == "list":
        return boolean(listed)
    return boolean(if_else(f"type({whole.cel}) == string", in_text(), listed))


def _keys(names: LoopNames, value: Value) -> Value:
    if value.is_constant:
        return constant([*value.constant])
    name, is_typed = names.for_items_of(".keys"), value.shape.has_fixed_keys
    loop = Loop(value.present, f"dyn({value.cel})" if is_typed else value.cel, name)
    # The keys of labels and annotations are qualified names.
    glob_free = is_typed or value.cel.endswith((".labels", ".annotations"))
    return lazy_list([ItemSource((loop,), Value(name, STRING, glob_free=glob_free))])


def _values(names: LoopNames, value: Value) -> Value:
    if value.is_constant:
        return constant([*value.constant.values()])
    [keys] = _keys(names, value).sources or ()
    item = Value(f"{operand(keys.loops[0].items)}[{keys.item.cel}]", value.shape.item)
    return lazy_list([replace(keys, item=item)])


def _to_array(names: LoopNames, value: Value) -> Value:
    return lazy_list(items_of(value, names, or_itself=True))


def _method(name: str, result: Callable[[str], Value]) -> Function:
    """A JMESPath function of two strings, as a call of the CEL method `name` on the first."""

    def binary(_: LoopNames, subject: Value, argument: Value) -> Value:
        return result(f"{_string_operand(subject)}.{name}({_string_operand(argument)})")

    return binary


def _case_conversion(method: str) -> Function:
    def converted(_: LoopNames, value: Value) -> Value:
        is_a_name = value.glob_free and not value.is_constant
        if not (is_a_name or _ALWAYS_ASCII.search(value.cel)):
            raise Unportable("CEL changes the case of ASCII only, and this text may be any")
        return Value(f"{_string_operand(value)}.{method}()", STRING, glob_free=value.glob_free)

    return converted


_FUNCTIONS: dict[str, Function] = {
    "contains": _contains,
    "ends_with": _method("endsWith", boolean),
    "keys": _keys,
    "length": _length,
    "pattern_match": lambda _, pattern, value: boolean(matches_glob(as_text(value), pattern)),
    "regex_match": lambda _, pattern, value: boolean(
        f"{as_text(value)}.matches({_string_operand(pattern)})"
    ),
    # Nothing that is supported can tell the order of a projection.
    "sort": lambda names, value: lazy_list(items_of(value, names)),
    "split": _method("split", lambda cel: Value(cel, shape("list[str]"))),
    "starts_with": _method("startsWith", boolean),
    "to_array": _to_array,
    "to_lower": _case_conversion("lowerAscii"),
    "to_string": lambda _, value: Value(as_text(value), STRING),
    "to_upper": _case_conversion("upperAscii"),
    "values": _values,
}
