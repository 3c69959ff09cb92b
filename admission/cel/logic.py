"""Builds CEL conditions as text, with constants folded and few parentheses.

The importer of Kyverno rules uses it, and so does the code that adds match conditions to a policy.

Every argument and result is CEL source. There is no syntax tree: a function finds an expression's
top-level operators by masking its strings and brackets. That relies on one space on each side of a
binary operator, which all generated CEL has.

    all_of("a", "true", "b || c")   gives   a && (b || c)
    negated("a == 1 && b")          gives   a != 1 || !b
"""

import re
from collections.abc import Iterable

from federation.cel.text import tokens

TRUE, FALSE = "true", "false"

_OPPOSITES = {"==": "!=", "!=": "=="}
_OPERATOR = re.compile(r" (\?|\|\||&&|[=!<>]=|[<>+]|in) ")


def as_bool(value: object) -> str:
    return TRUE if value else FALSE


def all_of(*parts: str) -> str:
    return _join_terms(parts, "&&", neutral=TRUE, absorbing=FALSE)


def any_of(*parts: str) -> str:
    return _join_terms(parts, "||", neutral=FALSE, absorbing=TRUE)


def negated(condition: str) -> str:
    if condition in (TRUE, FALSE):
        return as_bool(condition == FALSE)
    found = top_level_operators(condition)
    if not found:
        return _unparenthesized(condition[1:]) if condition.startswith("!") else f"!{condition}"
    if len(found) == 1 and found[0][1] in _OPPOSITES:
        start, end = found[0].span(1)
        return condition[:start] + _OPPOSITES[found[0][1]] + condition[end:]
    for operator, join in (("||", all_of), ("&&", any_of)):
        if len(terms := _terms(condition, operator)) > 1:
            return join(*map(negated, terms))
    return f"!({condition})"


def implies(premise: str, conclusion: str) -> str:
    return any_of(negated(premise), assuming(premise, conclusion))


def assuming(premise: str, condition: str) -> str:
    """The condition without the terms that the premise already guarantees."""
    known = _terms(premise, "&&")
    return all_of(*(term for term in _terms(condition, "&&") if term not in known))


def if_else(condition: str, then: str, otherwise: str) -> str:
    if condition in (TRUE, FALSE) or then == otherwise:
        return then if condition == TRUE else otherwise
    if then == TRUE:
        return any_of(condition, otherwise)
    if then == FALSE:
        return all_of(negated(condition), otherwise)
    if otherwise in (TRUE, FALSE):
        return any_of(negated(condition), then) if otherwise == TRUE else all_of(condition, then)
    return f"{_parenthesized(condition, '?')} ? {_parenthesized(then, '?')} : {otherwise}"


def for_every(items: str, name: str, condition: str) -> str:
    return TRUE if condition == TRUE else f"{operand(items)}.all({name}, {condition})"


def exists(items: str, name: str, condition: str) -> str:
    return FALSE if condition == FALSE else f"{operand(items)}.exists({name}, {condition})"


def operand(expression: str) -> str:
    """The expression, in parentheses if it needs them before a dot or beside an operator."""
    is_compound = top_level_operators(expression) or expression.startswith(("!", "-"))
    return f"({expression})" if is_compound else expression


def _join_terms(parts: Iterable[str], operator: str, *, neutral: str, absorbing: str) -> str:
    terms = dict.fromkeys(term for part in parts for term in _terms(part, operator))
    terms.pop(neutral, None)
    if absorbing in terms:
        return absorbing
    if len(terms) < 2:
        return next(iter(terms), neutral)
    return f" {operator} ".join(_parenthesized(term, "?", "||", "&&") for term in terms)


def _terms(condition: str, operator: str) -> list[str]:
    """The operands of a top-level chain of this operator."""
    found = top_level_operators(condition)
    looser = {"?"} | ({"||"} if operator == "&&" else set())
    if any(match[1] in looser for match in found):
        return [condition]
    cuts = [match for match in found if match[1] == operator]
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), None]
    return [_unparenthesized(condition[start:end]) for start, end in zip(starts, ends, strict=True)]


def _parenthesized(expression: str, *looser: str) -> str:
    """The expression, in parentheses if it has one of the `looser` operators at its top level."""
    is_looser = any(match[1] in looser for match in top_level_operators(expression))
    return f"({expression})" if is_looser else expression


def _unparenthesized(expression: str) -> str:
    return expression[1:-1] if re.fullmatch(r"\(_*\)", masked(expression)) else expression


def top_level_operators(expression: str) -> list[re.Match[str]]:
    return [*_OPERATOR.finditer(masked(expression))]


def masked(expression: str) -> str:
    """The expression with underscores in place of its strings and of all that is in brackets."""
    parts, depth = [], 0
    for sort, text in tokens(expression):
        depth -= text in ")]}"
        parts.append("_" * len(text) if depth or sort == "string" else text)
        depth += text in "([{"
    return "".join(parts)
