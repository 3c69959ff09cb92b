"""Putting conditions together as CEL that a person would write: folded, with few parentheses."""

import re
from collections.abc import Iterable

from federation.cel.text import tokens

TRUE, FALSE = "true", "false"

_OPPOSITES = {"==": "!=", "!=": "=="}
_OPERATOR = re.compile(r" (\?|\|\||&&|[=!<>]=|[<>+]|in) ")


def all_of(*parts: str) -> str:
    return _joined(parts, "&&", neutral=TRUE, decisive=FALSE)


def any_of(*parts: str) -> str:
    return _joined(parts, "||", neutral=FALSE, decisive=TRUE)


def negated(condition: str) -> str:
    if condition in (TRUE, FALSE):
        return FALSE if condition == TRUE else TRUE
    found = outermost(condition)
    if not found:
        return _bare(condition[1:]) if condition.startswith("!") else f"!{condition}"
    if len(found) == 1 and found[0][1] in _OPPOSITES:
        start, end = found[0].span(1)
        return condition[:start] + _OPPOSITES[found[0][1]] + condition[end:]
    for operator, join in (("||", all_of), ("&&", any_of)):
        if len(terms := _terms(condition, operator)) > 1:
            return join(*map(negated, terms))
    return f"!({condition})"


def implies(premise: str, conclusion: str) -> str:
    return any_of(negated(premise), given(premise, conclusion))


def given(premise: str, condition: str) -> str:
    """The condition, less what the premise already says."""
    known = _terms(premise, "&&")
    return all_of(*(each for each in _terms(condition, "&&") if each not in known))


def either(condition: str, then: str, otherwise: str) -> str:
    if condition in (TRUE, FALSE) or then == otherwise:
        return then if condition == TRUE else otherwise
    if then in (TRUE, FALSE):
        return (
            any_of(condition, otherwise) if then == TRUE else all_of(negated(condition), otherwise)
        )
    if otherwise in (TRUE, FALSE):
        return any_of(negated(condition), then) if otherwise == TRUE else all_of(condition, then)
    return f"{_within(condition, '?')} ? {_within(then, '?')} : {otherwise}"


def every(items: str, name: str, condition: str) -> str:
    return TRUE if condition == TRUE else f"{operand(items)}.all({name}, {condition})"


def some_item(items: str, name: str, condition: str) -> str:
    return FALSE if condition == FALSE else f"{operand(items)}.exists({name}, {condition})"


def operand(expression: str) -> str:
    """Fit to stand before a dot, or beside any operator."""
    is_compound = outermost(expression) or expression.startswith(("!", "-"))
    return f"({expression})" if is_compound else expression


def _joined(parts: Iterable[str], operator: str, *, neutral: str, decisive: str) -> str:
    terms = dict.fromkeys(term for part in parts for term in _terms(part, operator))
    terms.pop(neutral, None)
    if decisive in terms:
        return decisive
    if len(terms) < 2:
        return next(iter(terms), neutral)
    return f" {operator} ".join(_within(each, "?", "||", "&&") for each in terms)


def _terms(condition: str, operator: str) -> list[str]:
    found = outermost(condition)
    looser = {"?"} | ({"||"} if operator == "&&" else set())
    if any(each[1] in looser for each in found):
        return [condition]
    cuts = [each for each in found if each[1] == operator]
    starts, ends = [0, *(it.end() for it in cuts)], [*(it.start() for it in cuts), None]
    return [_bare(condition[start:end]) for start, end in zip(starts, ends, strict=True)]


def _within(expression: str, *looser: str) -> str:
    return f"({expression})" if any(it[1] in looser for it in outermost(expression)) else expression


def _bare(expression: str) -> str:
    return expression[1:-1] if re.fullmatch(r"\(_*\)", outline(expression)) else expression


def outermost(expression: str) -> list[re.Match[str]]:
    return [*_OPERATOR.finditer(outline(expression))]


def outline(expression: str) -> str:
    """Of the same length, with strings and all that is in brackets blanked out."""
    parts, depth = [], 0
    for sort, text in tokens(expression):
        depth -= text in ")]}"
        parts.append("_" * len(text) if depth or sort == "string" else text)
        depth += text in "([{"
    return "".join(parts)
