"""Translates Kyverno's `{{ }}` variables, which are JMESPath, into symbolic values.

This is part of importing a Kyverno policy as CEL. The JMESPath library parses an expression. Its
tree is then walked as an interpreter would walk it, but each step yields a `Value`: CEL for the
result, and CEL for whether it is not null (`present`), no key was missing (`found`) and no function
failed (`valid`). The method `_NAME` handles a node of the type NAME. Any other type raises
`Unportable`, which means that the rule cannot be translated.

    {{ request.object.spec.hostname || 'none' }}

    has(object.spec.hostname) && object.spec.hostname != '' ? object.spec.hostname : 'none'

Variables can be nested. The innermost is translated first, and a `_MARK` replaces it in the text.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jmespath

from admission.cel.logic import TRUE, all_of, if_else, implies, negated, operand
from admission.errors import Unportable
from admission.kyverno import functions
from admission.kyverno.lists import for_all, guarded, is_list, is_truthy, items_of
from admission.kyverno.shapes import STRING
from admission.kyverno.values import (
    NULL,
    ItemSource,
    LoopNames,
    Value,
    as_text,
    boolean,
    choice,
    constant,
    lazy_list,
    selected,
)
from federation.errors import quoted

Node = Mapping[str, Any]

WHOLE_OBJECT = "wholeObject"
"""The name for `request."object"`. Kyverno's autogen, which applies pod rules to controllers, does
not rewrite that form to the pod template."""

_VARIABLE = re.compile(r"(?<!\\)\{\{((?:\{[^{}]*\}|[^{}])*)\}\}")
_MARK = re.compile("\ue000([0-9]+)\ue001")
"""Stands in the text for a variable that has been translated. The number is its index."""
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}


@dataclass(frozen=True)
class Context:
    """The names that a rule's variables can read."""

    entries: Mapping[str, Value]
    names: LoopNames
    _marked: list[Value] = field(default_factory=list)

    def adding(self, **entries: Value) -> "Context":
        return replace(self, entries={**self.entries, **entries})

    def resolve(self, written: Any) -> Value:
        """A key or a value of a condition, in which any text may hold variables."""
        if not has_variables(written):
            return constant(written.replace("\\{{", "{{") if isinstance(written, str) else written)
        if isinstance(written, list):
            items = [self.resolve(entry) for entry in written]
            if all(item.is_constant for item in items):
                return constant([item.constant for item in items])
            valid = all_of(*(item.defined for item in items))
            return lazy_list([ItemSource((), item) for item in items], valid=valid)
        if not isinstance(written, str):
            raise Unportable("a map holds variables")
        text = self._with_marks(written)
        whole = _MARK.fullmatch(text)
        return self._marked[int(whole[1])] if whole else self._joined(text)

    def query(self, expression: str, start: Value | None = None) -> Value:
        text = self._with_marks(expression).replace('request."object"', f"request.{WHOLE_OBJECT}")
        try:
            tree = jmespath.compile(text).parsed
        except jmespath.exceptions.JMESPathError:
            raise Unportable(f"cannot read the expression {quoted(expression)}") from None
        return self._value(tree, start or Value(members=self.entries))

    def _with_marks(self, text: str) -> str:
        while found := _VARIABLE.search(text):
            self._marked.append(self.query(found[1].strip()))
            mark = f"\ue000{len(self._marked) - 1}\ue001"
            text = text[: found.start()] + mark + text[found.end() :]
        return text

    def _joined(self, text: str) -> Value:
        """A text with marks, as the concatenation of its parts."""
        pieces = _MARK.split(text)
        parts = [
            self._marked[int(piece)] if index % 2 else constant(piece)
            for index, piece in enumerate(pieces)
            if piece
        ]
        if any(part.cases for part in parts):
            raise Unportable("a value of several possible types is used as text")
        cel = " + ".join(operand(_text_or_null(part)) for part in parts)
        valid = all_of(*(part.defined for part in parts))
        return Value(cel, STRING, valid=valid, glob_free=all(part.glob_free for part in parts))

    def _value(self, node: Node, current: Value) -> Value:
        handler = getattr(self, f"_{node['type']}", None)
        if handler is None:
            raise Unportable(f"JMESPath's {node['type'].replace('_', ' ')} is not supported")
        return current.mapped(lambda case: handler(node, case))

    def _or_null(self, node: Node, current: Value) -> Value:
        """Evaluate a node where a missing key is null and no error, as it is for an operator."""
        return self._value(node, current).but(found=TRUE)

    def _identity(self, _: Node, current: Value) -> Value:
        return current

    _current = _identity

    def _literal(self, node: Node, _: Value) -> Value:
        written = node["value"]
        has_marks = isinstance(written, str) and _MARK.search(written)
        return self._joined(written) if has_marks else constant(written)

    def _field(self, node: Node, current: Value) -> Value:
        if _MARK.search(node["value"]):
            raise Unportable("a field's name depends on the object")
        return selected(current, node["value"])

    def _subexpression(self, node: Node, current: Value) -> Value:
        for child in node["children"]:
            after = self._value(child, current)
            current = after.but(
                present=all_of(current.found, after.present),
                found=all_of(current.found, after.found),
                valid=all_of(current.valid, implies(current.found, after.valid)),
            )
        return current

    _index_expression = _subexpression

    def _pipe(self, node: Node, current: Value) -> Value:
        left = self._or_null(node["children"][0], current)
        right = self._or_null(node["children"][1], left)
        return right.but(valid=all_of(left.valid, right.valid))

    def _index(self, node: Node, current: Value) -> Value:
        if not current.cel or (index := node["value"]) < 0:
            raise Unportable("an index into a projection, or from the end, is not supported")
        items = operand(current.cel)
        present = all_of(is_list(current), f"size({items}) > {index}")
        return Value(f"{items}[{index}]", current.shape.item, present)

    def _multi_select_list(self, node: Node, current: Value) -> Value:
        items = [self._or_null(child, current) for child in node["children"]]
        sources = [ItemSource((), item, current.present) for item in items]
        valid = all_of(*(item.valid for item in items))
        return lazy_list(sources, present=current.present, valid=valid)

    def _flatten(self, node: Node, current: Value) -> Value:
        """The `[]` operator. It gives null if evaluating its operand fails."""
        left = self._value(node["children"][0], current)
        sources = [
            ItemSource(outer.loops + inner.loops, inner.item, inner.guard)
            for outer in guarded(left.valid, items_of(left, self.names))
            for inner in guarded(outer.guard, items_of(outer.item, self.names, or_itself=True))
        ]
        return lazy_list(sources, present=all_of(left.valid, is_list(left)))

    def _projection(self, node: Node, current: Value) -> Value:
        return self._projected(self._or_null(node["children"][0], current), *node["children"][1:])

    def _filter_projection(self, node: Node, current: Value) -> Value:
        left = self._value(node["children"][0], current)
        if left.valid != TRUE:
            left = choice((left.valid, left.but(valid=TRUE)), (TRUE, NULL))
        return self._projected(left, *node["children"][1:])

    def _projected(self, items: Value, body: Node, condition: Node | None = None) -> Value:
        sources, valid = [], items.valid
        for source in items_of(items, self.names):
            passes = self._or_null(condition, source.item) if condition else boolean(TRUE)
            result = self._or_null(body, source.item)
            is_valid = all_of(passes.valid, implies(is_truthy(passes), result.valid))
            all_valid = for_all([replace(source, item=boolean(is_valid))], lambda item: item.cel)
            valid = all_of(valid, all_valid)
            guard = all_of(source.guard, is_truthy(passes), result.present)
            sources.append(ItemSource(source.loops, result.but(present=TRUE, valid=TRUE), guard))
        return lazy_list(sources, present=is_list(items), valid=valid)

    def _or_expression(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(child, current) for child in node["children"])
        # If `right` is not a constant, `.constant` is a sentinel that equals no empty value.
        if right.constant == [] and (left.sources is not None or left.shape.type == "list"):
            return lazy_list(items_of(left, self.names), valid=left.valid)
        is_empty_default = right.constant in ("", {}) and left.shape.type == right.shape.type
        condition = left.present if is_empty_default else is_truthy(left)
        result = choice((condition, left.but(present=TRUE, valid=TRUE)), (TRUE, right))
        return result.but(valid=all_of(left.valid, result.valid))

    def _and_expression(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(child, current) for child in node["children"])
        result = choice((is_truthy(left), right), (TRUE, left.but(valid=TRUE)))
        return result.but(valid=all_of(left.valid, result.valid))

    def _not_expression(self, node: Node, current: Value) -> Value:
        inner = self._or_null(node["children"][0], current)
        return boolean(negated(is_truthy(inner)), valid=inner.valid)

    def _comparator(self, node: Node, current: Value) -> Value:
        left, right = (self._or_null(child, current) for child in node["children"])
        relation, valid = _RELATIONS[node["value"]], all_of(left.valid, right.valid)
        if relation in ("==", "!="):
            equal = left.tested(
                lambda a: right.tested(lambda b: functions.same(a, b)),
                if_null=negated(right.present),
            )
            return boolean(equal if relation == "==" else negated(equal), valid=valid)
        if {left.shape.type, right.shape.type} != {"int"}:
            raise Unportable(f"{relation} is used on what may not be a whole number")
        present = all_of(left.present, right.present)
        cel = f"{operand(left.cel)} {relation} {operand(right.cel)}"
        return boolean(cel, present=present, valid=valid)

    def _function_expression(self, node: Node, current: Value) -> Value:
        function = functions.named(node["value"])
        arguments = [self._or_null(child, current) for child in node["children"]]
        return functions.call(function, arguments, self.names)


def _text_or_null(value: Value) -> str:
    """Within a text, a null is printed as `null`. A missing key is an error instead."""
    is_not_null = value.present if value.present != value.found else TRUE
    return if_else(is_not_null, as_text(value), "'null'")


def has_variables(written: Any) -> bool:
    if isinstance(written, dict):
        return has_variables([*written, *written.values()])
    if isinstance(written, list):
        return any(map(has_variables, written))
    return isinstance(written, str) and bool(_VARIABLE.search(written))
