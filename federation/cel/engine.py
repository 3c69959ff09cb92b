"""Compiling and running CEL here. A member's API server still has the last word on it."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from federation.cel.text import tokens, variables_in
from federation.errors import shortened

Roots = tuple[str, ...]
"""The names that an expression can start from."""

ADMISSION = (
    "object",
    "oldObject",
    "request",
    "namespaceObject",
    "params",
    "variables",
    "authorizer",
)
_PROBLEM = re.compile(r"ERROR: <input>:(\d+):(\d+): (.*)")
_MIXED_NUMBERS = re.compile(r"'_[<>]=?_' applied to '\((u?int|double), (u?int|double)\)'")
_PLAIN_FIELD = re.compile(r"(?<![\w.?])(?!variables\.)[A-Za-z_]\w*(\.\w+)+$")
_WITH_TWO_VARIABLES = {
    "all": "all(entry_, {0})",
    "exists": "exists(entry_, {0})",
    "existsOne": "exists_one(entry_, {0})",
    "transformList": "map(entry_, {0})",
    "transformMap": "map(entry_, {0}).fromEntries()",
}


class CelError(ValueError):
    """An expression does not compile, or has no value."""


def check(source: str, result: str | None = None, roots: Roots = ADMISSION) -> None:
    """`result` is the type that it must have, as in `bool`."""
    found = _compiled(source, roots).return_type().name().lower()
    if result and found not in (result, "dyn", "null"):
        raise CelError(f"must give a {result}, but gives a {found}")


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source
        self.variables = sorted(variables_in(source))


class Evaluation:
    """Expressions on one request. As in Kubernetes, a variable is run only if it is used."""

    def __init__(
        self,
        roots: Mapping[str, Any],
        variables: Mapping[str, Expression] | None = None,
        declared: Roots = ADMISSION,
    ) -> None:
        self._declared = declared
        self._roots = roots
        self._variables = variables or {}
        self._values: dict[str, Any] = {}
        self._activation: Any = None

    def outcome(self, expression: Expression) -> Any:
        """Its value, or the `CelError` that it ends in."""
        for name in expression.variables:
            if name not in self._values and name in self._variables:
                self._values[name], self._activation = self.outcome(self._variables[name]), None
        if self._activation is None:
            known = {name: it for name, it in self._values.items() if not isinstance(it, CelError)}
            self._activation = _environment(self._declared).Activation(
                {**self._roots, "variables": known}
            )
        try:
            found = _compiled(expression.source, self._declared).eval(self._activation)
            plain = found.plain_value()
        except (RuntimeError, CelError) as error:
            is_long = "Iteration budget" in str(error)
            return CelError("it ran too long, and was cut off" if is_long else str(error))
        if found.type().name() != "ERROR":
            return plain
        used = (self._values.get(name) for name in expression.variables)
        own = CelError(shortened(str(plain).partition(": ")[2], 200))
        return next((each for each in used if isinstance(each, CelError)), own)


def gives_an_optional(source: str) -> bool:
    """Our runtime cannot hand one out, so it cannot be the value of a variable."""
    return "optional" in _compiled(source, ADMISSION).return_type().name().lower()


@lru_cache(maxsize=4096)
def _compiled(source: str, roots: Roots) -> Any:
    source = _with_one_variable(source)
    try:
        return _environment(roots).compile(source)
    except RuntimeError as error:
        if not (found := _PROBLEM.findall(str(error))):
            raise CelError(str(error).partition(": ")[2].rpartition(" [")[0]) from None
        # Kubernetes lets an int be compared with a double, as our runtime does but not its checker.
        if not (problems := [it for it in found if not _MIXED_NUMBERS.search(it[2])]):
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


def _with_one_variable(source: str) -> str:
    """Our runtime lacks `items.all(key, value, ...)` and its kin, so they are spelled out."""
    opened: list[list[str]] = [[""]]
    for _, text in tokens(source):
        if text in "([{":
            opened[-1][-1] += text
            opened.append([""])
        elif text in ")]}" and len(opened) > 1:
            arguments = opened.pop()
            opened[-1][-1] = _closed(opened[-1][-1], arguments, text)
        elif text == ",":
            opened[-1].append("")
        else:
            opened[-1][-1] += text
    return ",".join(opened[0]) if len(opened) == 1 else source


def _closed(before: str, arguments: list[str], bracket: str) -> str:
    receiver, _, method = before.removesuffix("(").rpartition(".")
    if method == "orValue" and _PLAIN_FIELD.search(receiver):
        return receiver  # Kubernetes lets it be called on what is no optional.
    if method not in _WITH_TWO_VARIABLES or len(arguments) < 3:
        return before + ",".join(arguments) + bracket
    key, value, *bodies = arguments
    if method == "transformMap":
        bodies[-1] = f"[entry_[0], {bodies[-1]}]"
    bound = (f"cel.bind({key}, entry_[0], cel.bind({value}, entry_[1], {it}))" for it in bodies)
    return f"{receiver}.entries().{_WITH_TWO_VARIABLES[method].format(', '.join(bound))}"
