"""Compiles and evaluates Kubernetes' dialect of CEL in this process, with cel-expr-python.

Tenantry uses it to check an expression when a policy is written, and to evaluate policies outside
an API server. Where a member cluster enforces a policy, its own API server evaluates it.

The library lacks some of Kubernetes' syntax, so an expression is rewritten before it is compiled.
It also reports errors only as text, which this module alone parses into a `CelError`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from federation.cel.text import tokens, variables_in
from federation.errors import shortened

Roots = tuple[str, ...]
"""The top-level names that an expression may use, such as `object`."""

ADMISSION = (
    "object",
    "oldObject",
    "request",
    "namespaceObject",
    "params",
    "variables",
    "authorizer",
)
_COMPILER_ERROR = re.compile(r"ERROR: <input>:(\d+):(\d+): (.*)")
_MIXED_NUMBERS = re.compile(r"'_[<>]=?_' applied to '\((u?int|double), (u?int|double)\)'")
_PLAIN_FIELD = re.compile(r"(?<![\w.?])(?!variables\.)[A-Za-z_]\w*(\.\w+)+$")
_TWO_VARIABLE_MACROS = {
    "all": "all(entry_, {0})",
    "exists": "exists(entry_, {0})",
    "existsOne": "exists_one(entry_, {0})",
    "transformList": "map(entry_, {0})",
    "transformMap": "map(entry_, {0}).fromEntries()",
}


class CelError(ValueError):
    """An expression does not compile, or has no value."""

    @property
    def is_type_mismatch(self) -> bool:
        """The CEL library says so only in its message."""
        return "No matching overload" in str(self)


def check(source: str, result: str | None = None, roots: Roots = ADMISSION) -> None:
    """Raise `CelError` unless the source compiles and has the type `result`, such as `bool`."""
    found = _compiled(source, roots).return_type().name().lower()
    if result and found not in (result, "dyn", "null"):
        raise CelError(f"must give a {result}, but gives a {found}")


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source
        self.variables = sorted(variables_in(source))


@dataclass(eq=False)
class Evaluation:
    """Evaluates expressions on one request. As in Kubernetes, variables are evaluated lazily."""

    roots: Mapping[str, Any]
    variables: Mapping[str, Expression] = field(default_factory=dict)
    declared: Roots = ADMISSION

    def __post_init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._activation: Any = None

    def outcome(self, expression: Expression) -> Any:
        """The expression's value, or the `CelError` that its evaluation ends in."""
        for name in expression.variables:
            if name not in self._values and name in self.variables:
                self._values[name], self._activation = self.outcome(self.variables[name]), None
        if self._activation is None:
            values = self._values.items()
            known = {name: value for name, value in values if not isinstance(value, CelError)}
            roots = {**self.roots, "variables": known}
            self._activation = _environment(self.declared).Activation(roots)
        try:
            found = _compiled(expression.source, self.declared).eval(self._activation)
            plain = found.plain_value()
        except (RuntimeError, CelError) as error:
            is_long = "Iteration budget" in str(error)
            return CelError("it ran too long, and was cut off" if is_long else str(error))
        if found.type().name() != "ERROR":
            return plain
        used = (self._values.get(name) for name in expression.variables)
        own = CelError(shortened(str(plain).partition(": ")[2], 200))
        return next((value for value in used if isinstance(value, CelError)), own)


def gives_an_optional(source: str) -> bool:
    """Whether the result is an optional. The library cannot return one, so no variable may be."""
    return "optional" in _compiled(source, ADMISSION).return_type().name().lower()


@lru_cache(maxsize=4096)
def _compiled(source: str, roots: Roots) -> Any:
    source = _rewritten(source)
    try:
        return _environment(roots).compile(source)
    except RuntimeError as error:
        if not (found := _COMPILER_ERROR.findall(str(error))):
            raise CelError(str(error).partition(": ")[2].rpartition(" [")[0]) from None
        # Kubernetes lets an int be compared with a double. The library's runtime does too, but its
        # type checker does not.
        if not (problems := [match for match in found if not _MIXED_NUMBERS.search(match[2])]):
            return _environment(roots).compile(source, disable_check=True)
        line, column, cause = problems[0]
        cause = cause.partition(" expecting {")[0].partition(" (in container")[0]
        raise CelError(f"line {line}, column {column}: {cause}") from None


@cache
def _environment(roots: Roots) -> Any:
    # Imported here: it takes 40 MB, and a hub without policies needs none of it.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    from federation.cel.library import declarations

    return cel.NewEnv(
        variables=dict.fromkeys((*roots, "format"), cel.Type.DYN),
        functions=declarations(),
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )


def _rewritten(source: str) -> str:
    """Rewrite the two-variable macros, such as `items.all(key, value, ...)`, into plain ones."""
    opened: list[list[str]] = [[""]]
    for _, text in tokens(source):
        if text in "([{":
            opened[-1][-1] += text
            opened.append([""])
        elif text in ")]}" and len(opened) > 1:
            arguments = opened.pop()
            opened[-1][-1] = _rewritten_call(opened[-1][-1], arguments, text)
        elif text == ",":
            opened[-1].append("")
        else:
            opened[-1][-1] += text
    return ",".join(opened[0]) if len(opened) == 1 else source


def _rewritten_call(before: str, arguments: list[str], bracket: str) -> str:
    """Rewrite one call. `before` is the text up to its opening bracket; `bracket` closes it."""
    receiver, _, method = before.removesuffix("(").rpartition(".")
    if method == "orValue" and _PLAIN_FIELD.search(receiver):
        return receiver  # Kubernetes allows orValue on a value that is not an optional.
    if method not in _TWO_VARIABLE_MACROS or len(arguments) < 3:
        return before + ",".join(arguments) + bracket
    key, value, *bodies = arguments
    if method == "transformMap":
        bodies[-1] = f"[entry_[0], {bodies[-1]}]"
    bound = (f"cel.bind({key}, entry_[0], cel.bind({value}, entry_[1], {body}))" for body in bodies)
    return f"{receiver}.entries().{_TWO_VARIABLE_MACROS[method].format(', '.join(bound))}"
