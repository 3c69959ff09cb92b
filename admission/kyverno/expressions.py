"""Kyverno's `{{ }}` variables and its dialect of JMESPath, as values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jmespath

from admission.cel.logic import TRUE, all_of, either, implies, negated, operand
from admission.errors import Unportable
from admission.kyverno import functions
from admission.kyverno.shapes import STRING
from admission.kyverno.values import (
    NULL,
    Names,
    Strand,
    Value,
    as_text,
    choice,
    constant,
    for_all,
    guarded,
    is_a_list,
    is_truthy,
    selected,
    strands_of,
    stream,
    truth,
)
from federation.errors import quoted

Node = Mapping[str, Any]

WHOLE_OBJECT = "wholeObject"
"""Written in quotes, `object` stays the controller where autogen would make it the template."""

_VARIABLE = re.compile(r"(?<!\\)\{\{((?:\{[^{}]*\}|[^{}])*)\}\}")
_MARK = re.compile("\ue000([0-9]+)\ue001")
"""Stands in the text for a variable that has been worked out."""
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}


@dataclass(frozen=True)
class Context:
    """What the variables of a rule can name."""

    entries: Mapping[str, Value]
    names: Names
    _marked: list[Value] = field(default_factory=list)

    def adding(self, **entries: Value) -> "Context":
        return replace(self, entries={**self.entries, **entries})

    def resolve(self, written: Any) -> Value:
        """A key or a value of a condition, in which any text may hold variables."""
        if not has_variables(written):
            return constant(written.replace("\\{{", "{{") if isinstance(written, str) else written)
        if isinstance(written, list):
            items = [self.resolve(each) for each in written]
            if all(each.is_constant for each in items):
                return constant([each.constant for each in items])
            return stream(
                [Strand((), each) for each in items], sound=all_of(*(it.defined for it in items))
            )
        if not isinstance(written, str):
            raise Unportable("a map holds variables")
        text = self._with_marks(written)
        return (
            self._marked[int(whole[1])] if (whole := _MARK.fullmatch(text)) else self._joined(text)
        )

    def query(self, expression: str, start: Value | None = None) -> Value:
        try:
            tree = jmespath.compile(
                self._with_marks(expression).replace('request."object"', f"request.{WHOLE_OBJECT}")
            ).parsed
        except jmespath.exceptions.JMESPathError:
            raise Unportable(f"cannot read the expression {quoted(expression)}") from None
        return self._value(tree, start or Value(members=self.entries))

    def _with_marks(self, text: str) -> str:
        while found := _VARIABLE.search(text):
            self._marked.append(self.query(found[1].strip()))
            text = (
                f"{text[: found.start()]}\ue000{len(self._marked) - 1}\ue001{text[found.end() :]}"
            )
        return text

    def _joined(self, text: str) -> Value:
        pieces = _MARK.split(text)
        parts = [
            self._marked[int(it)] if at % 2 else constant(it) for at, it in enumerate(pieces) if it
        ]
        if any(each.cases for each in parts):
            raise Unportable("a value of several possible types is used as text")
        return Value(
            " + ".join(
                operand(either(it.there if it.there != it.found else TRUE, as_text(it), "'null'"))
                for it in parts
            ),
            STRING,
            sound=all_of(*(each.defined for each in parts)),
            is_plain=all(each.is_plain for each in parts),
        )

    def _value(self, node: Node, current: Value) -> Value:
        handler = getattr(self, f"_{node['type']}", None)
        if handler is None:
            raise Unportable(f"JMESPath's {node['type'].replace('_', ' ')} is not supported")
        return current.mapped(lambda case: handler(node, case))

    def _or_null(self, node: Node, current: Value) -> Value:
        return self._value(node, current).but(found=TRUE)

    def _identity(self, _: Node, current: Value) -> Value:
        return current

    _current = _identity

    def _literal(self, node: Node, _: Value) -> Value:
        written = node["value"]
        return (
            self._joined(written)
            if isinstance(written, str) and _MARK.search(written)
            else constant(written)
        )

    def _field(self, node: Node, current: Value) -> Value:
        if _MARK.search(node["value"]):
            raise Unportable("a field's name depends on the object")
        return selected(current, node["value"])

    def _subexpression(self, node: Node, current: Value) -> Value:
        for child in node["children"]:
            after = self._value(child, current)
            current = after.but(
                there=all_of(current.found, after.there),
                found=all_of(current.found, after.found),
                sound=all_of(current.sound, implies(current.found, after.sound)),
            )
        return current

    _index_expression = _subexpression

    def _pipe(self, node: Node, current: Value) -> Value:
        left = self._or_null(node["children"][0], current)
        right = self._or_null(node["children"][1], left)
        return right.but(sound=all_of(left.sound, right.sound))

    def _index(self, node: Node, current: Value) -> Value:
        if not current.cel or (at := node["value"]) < 0:
            raise Unportable("an index into a projection, or from the end, is not supported")
        items = operand(current.cel)
        there = all_of(is_a_list(current), f"size({items}) > {at}")
        return Value(f"{items}[{at}]", current.shape.item, there)

    def _multi_select_list(self, node: Node, current: Value) -> Value:
        items = [self._or_null(each, current) for each in node["children"]]
        strands = [Strand((), each, current.there) for each in items]
        return stream(strands, there=current.there, sound=all_of(*(each.sound for each in items)))

    def _flatten(self, node: Node, current: Value) -> Value:
        """Any error on its left makes it null."""
        left = self._value(node["children"][0], current)
        strands = [
            Strand(outer.loops + inner.loops, inner.item, inner.guard)
            for outer in guarded(left.sound, strands_of(left, self.names))
            for inner in guarded(outer.guard, strands_of(outer.item, self.names, or_itself=True))
        ]
        return stream(strands, there=all_of(left.sound, is_a_list(left)))

    def _projection(self, node: Node, current: Value) -> Value:
        return self._projected(self._or_null(node["children"][0], current), *node["children"][1:])

    def _filter_projection(self, node: Node, current: Value) -> Value:
        left = self._value(node["children"][0], current)
        if left.sound != TRUE:
            left = choice((left.sound, left.but(sound=TRUE)), (TRUE, NULL))
        return self._projected(left, *node["children"][1:])

    def _projected(self, items: Value, body: Node, condition: Node | None = None) -> Value:
        strands, sound = [], items.sound
        for strand in strands_of(items, self.names):
            passes = self._or_null(condition, strand.item) if condition else truth(TRUE)
            result = self._or_null(body, strand.item)
            is_sound = all_of(passes.sound, implies(is_truthy(passes), result.sound))
            sound = all_of(
                sound, for_all([replace(strand, item=truth(is_sound))], lambda it: it.cel)
            )
            guard = all_of(strand.guard, is_truthy(passes), result.there)
            strands.append(Strand(strand.loops, result.but(there=TRUE, sound=TRUE), guard))
        return stream(strands, there=is_a_list(items), sound=sound)

    def _or_expression(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(each, current) for each in node["children"])
        if (
            right.is_constant
            and right.constant == []
            and (left.strands is not None or left.shape.sort == "list")
        ):
            return stream(strands_of(left, self.names), sound=left.sound)
        is_the_empty_one = (
            right.is_constant and right.constant in ("", {}) and left.shape.sort == right.shape.sort
        )
        condition = left.there if is_the_empty_one else is_truthy(left)
        result = choice((condition, left.but(there=TRUE, sound=TRUE)), (TRUE, right))
        return result.but(sound=all_of(left.sound, result.sound))

    def _and_expression(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(each, current) for each in node["children"])
        result = choice((is_truthy(left), right), (TRUE, left.but(sound=TRUE)))
        return result.but(sound=all_of(left.sound, result.sound))

    def _not_expression(self, node: Node, current: Value) -> Value:
        inner = self._or_null(node["children"][0], current)
        return truth(negated(is_truthy(inner)), sound=inner.sound)

    def _comparator(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(each, current) for each in node["children"])
        relation, sound = _RELATIONS[node["value"]], all_of(left.sound, right.sound)
        if relation in ("==", "!="):
            equal = left.tested(
                lambda a: right.tested(lambda b: functions.same(a, b)), if_null=negated(right.there)
            )
            return truth(equal if relation == "==" else negated(equal), sound=sound)
        if {left.shape.sort, right.shape.sort} != {"int"}:
            raise Unportable(f"{relation} is used on what may not be a whole number")
        there = all_of(left.there, right.there)
        return truth(
            f"{operand(left.cel)} {relation} {operand(right.cel)}", there=there, sound=sound
        )

    def _function_expression(self, node: Node, current: Value) -> Value:
        function = functions.named(node["value"])
        return functions.call(
            function, [self._or_null(it, current) for it in node["children"]], self.names
        )


def has_variables(written: Any) -> bool:
    if isinstance(written, list | dict):
        return any(
            map(
                has_variables,
                [*written, *written.values()] if isinstance(written, dict) else written,
            )
        )
    return isinstance(written, str) and bool(_VARIABLE.search(written))
