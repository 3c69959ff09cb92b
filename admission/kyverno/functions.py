"""The JMESPath functions that can be ported."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature

from admission.cel.logic import FALSE, all_of, either, operand
from admission.errors import Unportable
from admission.kyverno.comparing import matches_glob
from admission.kyverno.shapes import INT, STRING, shape
from admission.kyverno.values import (
    NULL,
    Loop,
    Names,
    Strand,
    Value,
    as_text,
    constant,
    count,
    for_some,
    strands_of,
    stream,
    truth,
)

Function = Callable[..., Value]

_ALWAYS_ASCII = re.compile(r"\.labels(\.\w+|\[.*\])$|\.metadata\.(name|namespace)$")


def named(name: str) -> Function:
    if name not in _FUNCTIONS:
        raise Unportable(f"the function {name}() is not supported")
    return _FUNCTIONS[name]


def call(function: Function, arguments: Sequence[Value], names: Names) -> Value:
    if len(signature(function).parameters) != 1 + len(arguments):
        raise Unportable("a function has the wrong number of arguments")
    for at, each in enumerate(arguments):
        if each.cases:
            before, after = arguments[:at], arguments[at + 1 :]
            return each.mapped(lambda case: call(function, [*before, case, *after], names))  # noqa: B023
    sound = all_of(*(each.sound for each in arguments))
    if function is not _to_array:  # The others fail on null.
        sound = all_of(sound, *(each.there for each in arguments))
    if sound == FALSE:
        return NULL.but(sound=FALSE)
    result = function(names, *arguments)
    return result.but(sound=all_of(sound, result.sound))


def same(one: Value, other: Value) -> str:
    """JMESPath's equality, of two values that are not null."""
    if not (one.cel and other.cel):
        raise Unportable("a projection is compared as a whole")
    sorts = {one.shape.sort, other.shape.sort} - {"any"}
    if len(sorts) > 1:
        return FALSE
    if one.is_constant and other.is_constant:
        return str(one.constant == other.constant).lower()
    if one.shape.sort == "bool" and other.is_constant:
        return either(one.cel, *(str(other.constant == it).lower() for it in (True, False)))
    return f"{operand(one.cel)} == {operand(other.cel)}"


def _text(value: Value) -> str:
    if value.shape.sort not in ("string", "any"):
        raise Unportable("a function for text is used on something else")
    return operand(value.cel)


def _length(names: Names, value: Value) -> Value:
    if value.is_constant and not isinstance(value.constant, int | float):
        return constant(len(value.constant))
    cel = f"size({value.cel})" if value.cel else count(strands_of(value, names))
    return Value(cel, INT, is_plain=True)


def _contains(names: Names, whole: Value, part: Value) -> Value:
    if whole.shape.sort == "string":
        return truth(f"{_text(whole)}.contains({_text(part)})")
    if not whole.cel or whole.is_constant:
        return truth(for_some(strands_of(whole, names), lambda item: same(item, part)))
    listed = f"{operand(part.cel)} in {operand(whole.cel)}"
    if whole.shape.sort == "list":
        return truth(listed)
    return truth(
        either(f"type({whole.cel}) == string", f"{_text(whole)}.contains({_text(part)})", listed)
    )


def _keys(names: Names, value: Value) -> Value:
    if value.is_constant:
        return constant([*value.constant])
    name, is_typed = names.for_items_of(".keys"), value.shape.has_fixed_keys
    loop = Loop(value.there, f"dyn({value.cel})" if is_typed else value.cel, name)
    # The keys of labels and annotations are qualified names.
    is_plain = is_typed or value.cel.endswith((".labels", ".annotations"))
    return stream([Strand((loop,), Value(name, STRING, is_plain=is_plain))])


def _values(names: Names, value: Value) -> Value:
    if value.is_constant:
        return constant([*value.constant.values()])
    [keys] = _keys(names, value).strands or ()
    item = Value(f"{operand(keys.loops[0].items)}[{keys.item.cel}]", value.shape.item)
    return stream([replace(keys, item=item)])


def _to_array(names: Names, value: Value) -> Value:
    return stream(strands_of(value, names, or_itself=True))


def _method(name: str, result: Callable[[str], Value]) -> Function:
    def binary(_: Names, subject: Value, argument: Value) -> Value:
        return result(f"{_text(subject)}.{name}({_text(argument)})")

    return binary


def _in_case(method: str) -> Function:
    def converted(_: Names, value: Value) -> Value:
        is_a_name = value.is_plain and not value.is_constant
        if not (is_a_name or _ALWAYS_ASCII.search(value.cel)):
            raise Unportable("CEL changes the case of ASCII only, and this text may be any")
        return Value(f"{_text(value)}.{method}()", STRING, is_plain=value.is_plain)

    return converted


_FUNCTIONS: dict[str, Function] = {
    "contains": _contains,
    "ends_with": _method("endsWith", truth),
    "keys": _keys,
    "length": _length,
    "pattern_match": lambda _, pattern, value: truth(matches_glob(as_text(value), pattern)),
    "regex_match": lambda _, pattern, value: truth(f"{as_text(value)}.matches({_text(pattern)})"),
    # Nothing that is supported can tell the order of a projection.
    "sort": lambda names, value: stream(strands_of(value, names)),
    "split": _method("split", lambda cel: Value(cel, shape("list[str]"))),
    "starts_with": _method("startsWith", truth),
    "to_array": _to_array,
    "to_lower": _in_case("lowerAscii"),
    "to_string": lambda _, value: Value(as_text(value), STRING),
    "to_upper": _in_case("upperAscii"),
    "values": _values,
}
