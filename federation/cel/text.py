"""Builds and edits CEL source text, for the policies that Tenantry generates or translates.

Values are quoted so that they cannot inject code. Edits work on tokens, so they never change the
inside of a string literal.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_QUOTED = (r'"""(?:{0})*?"""', r"\'\'\'(?:{0})*?\'\'\'", r'"(?:{0})*?"', r"'(?:{0})*?'")
_RAW, _ESCAPED = ("|".join(_QUOTED).format(body) for body in (".", r"\\.|[^\\]"))
_TOKEN = re.compile(
    rf"(?P<string>[bB]?[rR](?:{_RAW})|[bB]?(?:{_ESCAPED}))"
    r"|(?P<comment>//[^\n]*)"
    r"|(?P<field>\.\s*\??\s*\w+)"
    r"|(?P<name>[A-Za-z_]\w*(?:\s*\.\s*[A-Za-z_]\w*)*)"
    r"|(?P<other>\w+|.)",
    re.DOTALL,
)
_RESERVED = re.compile(
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|namespace|null"
    "|package|return|true|var|void|while"
)


def literal(value: Any) -> str:
    """A JSON value as a CEL literal. Mixed items get `dyn()`, since Kubernetes wants one type."""
    if isinstance(value, str):
        return "'" + "".join(map(_escaped, value)) + "'"
    if isinstance(value, list | dict):
        items = [*value.values()] if isinstance(value, dict) else value
        is_nested = any(isinstance(item, list | dict) for item in items)
        is_uniform = len({*map(type, items)}) < 2 and not is_nested
        texts = [literal(item) if is_uniform else f"dyn({literal(item)})" for item in items]
        if isinstance(value, list):
            return f"[{', '.join(texts)}]"
        pairs = (f"{literal(key)}: {text}" for key, text in zip(value, texts, strict=True))
        return "{" + ", ".join(pairs) + "}"
    return "null" if value is None else str(value).lower()


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name)


def tokens(source: str) -> Iterator[tuple[str, str]]:
    """The type and the text of each token. A name includes the fields selected from it."""
    return ((str(match.lastgroup), match[0]) for match in _TOKEN.finditer(source))


def names_in(source: str) -> set[str]:
    return {"".join(text.split()) for type_, text in tokens(source) if type_ == "name"}


def mentions(source: str, *names: str) -> bool:
    return any(_longest_prefix(found, names) for found in names_in(source))


def variables_in(source: str) -> set[str]:
    return {name.split(".")[1] for name in names_in(source) if name.startswith("variables.")}


def substituted(source: str, replacements: Mapping[str, str]) -> str:
    """Replace names, such as `params` or `object.spec`, wherever an expression starts with one."""

    def replaced(name: str) -> str:
        found = _longest_prefix(name, replacements)
        return replacements[found] + name.removeprefix(found) if found else name

    return _map_names(source, replaced)


def enclosed(source: str) -> str:
    """The source in parentheses. Comments are removed, since one could hide the closing one."""
    return f"({_map_names(source, str).strip()})"


def glob_regex(pattern: str, wildcards: str = "*?") -> str:
    meanings = {char: f"\\{char}" for char in r"\.+*?()|[]{}^$"}
    meanings |= {char: ".*" if char == "*" else "." for char in wildcards}
    return f"(?s)^{''.join(meanings.get(char, char) for char in pattern)}$"


def glob_test(subject: str, pattern: str, wildcards: str = "*?") -> str:
    """CEL for whether a string matches, in the plainest form that there is for the pattern."""
    core = pattern.strip("*")
    if pattern and not core:
        return "true"
    if core == "?" and "?" in wildcards and core != pattern:
        return f"{subject} != ''"
    if any(wildcard in core for wildcard in wildcards):
        return f"{subject}.matches({literal(glob_regex(pattern, wildcards))})"
    ends = pattern.startswith("*"), pattern.endswith("*")
    method = {(True, True): "contains", (True, False): "endsWith", (False, True): "startsWith"}
    if any(ends):
        return f"{subject}.{method[ends]}({literal(core)})"
    return f"{subject} == {literal(core)}"


def _map_names(source: str, edit: Callable[[str], str]) -> str:
    """The source without its comments, and with `edit` applied to each name."""
    code = ((type_, text) for type_, text in tokens(source) if type_ != "comment")
    return "".join(edit("".join(text.split())) if type_ == "name" else text for type_, text in code)


def _longest_prefix(name: str, prefixes: Mapping[str, str] | tuple[str, ...]) -> str | None:
    matching = (prefix for prefix in prefixes if f"{name}.".startswith(f"{prefix}."))
    return max(matching, key=len, default=None)


def _escaped(character: str) -> str:
    if character in "\\'":
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
