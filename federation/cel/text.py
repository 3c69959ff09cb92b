"""CEL as text: literals that can mean nothing else, and edits that leave strings alone."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_QUOTED = (r'"""(?:{0})*?"""', r"\'\'\'(?:{0})*?\'\'\'", r'"(?:{0})*?"', r"'(?:{0})*?'")
_RAW, _ESCAPED = ("|".join(_QUOTED).format(it) for it in (".", r"\\.|[^\\]"))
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
    """Anything that JSON can hold. Kubernetes wants the items of a list or a map to be alike."""
    if isinstance(value, str):
        return "'" + "".join(map(_escaped, value)) + "'"
    if isinstance(value, list | dict):
        items = [*value.values()] if isinstance(value, dict) else value
        is_even = len({*map(type, items)}) < 2 and not any(
            isinstance(it, list | dict) for it in items
        )
        texts = [literal(it) if is_even else f"dyn({literal(it)})" for it in items]
        if isinstance(value, list):
            return f"[{', '.join(texts)}]"
        return (
            "{" + ", ".join(f"{literal(k)}: {v}" for k, v in zip(value, texts, strict=True)) + "}"
        )
    return "null" if value is None else str(value).lower()


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name)


def tokens(source: str) -> Iterator[tuple[str, str]]:
    """Each with its sort. A name comes with the fields that are selected from it."""
    return ((str(match.lastgroup), match[0]) for match in _TOKEN.finditer(source))


def names_in(source: str) -> set[str]:
    return {"".join(text.split()) for sort, text in tokens(source) if sort == "name"}


def mentions(source: str, *names: str) -> bool:
    return any(_longest(found, names) for found in names_in(source))


def variables_in(source: str) -> set[str]:
    return {it.split(".")[1] for it in names_in(source) if it.startswith("variables.")}


def substituted(source: str, replacements: Mapping[str, str]) -> str:
    """Replace names, such as `params` or `object.spec`, wherever an expression starts with one."""

    def replaced(name: str) -> str:
        found = _longest(name, replacements)
        return replacements[found] + name.removeprefix(found) if found else name

    return _edited(source, replaced)


def enclosed(source: str) -> str:
    """In parentheses, and without comments, one of which could swallow the closing one."""
    return f"({_edited(source, str).strip()})"


def glob_regex(pattern: str, wildcards: str = "*?") -> str:
    meanings = {"*": ".*", "?": "."}
    parts = (
        meanings[it] if it in wildcards else f"\\{it}" if it in r"\.+*?()|[]{}^$" else it
        for it in pattern
    )
    return f"(?s)^{''.join(parts)}$"


def glob_test(subject: str, pattern: str, wildcards: str = "*?") -> str:
    """CEL for whether a string matches, in the plainest form that there is for the pattern."""
    core = pattern.strip("*")
    if pattern and not core:
        return "true"
    if core == "?" and "?" in wildcards and core != pattern:
        return f"{subject} != ''"
    if any(each in core for each in wildcards):
        return f"{subject}.matches({literal(glob_regex(pattern, wildcards))})"
    ends = pattern.startswith("*"), pattern.endswith("*")
    method = {(True, True): "contains", (True, False): "endsWith", (False, True): "startsWith"}
    return (
        f"{subject}.{method[ends]}({literal(core)})"
        if any(ends)
        else f"{subject} == {literal(core)}"
    )


def _edited(source: str, edit: Callable[[str], str]) -> str:
    return "".join(
        edit("".join(text.split())) if sort == "name" else text
        for sort, text in tokens(source)
        if sort != "comment"
    )


def _longest(name: str, prefixes: Mapping[str, str] | tuple[str, ...]) -> str | None:
    return max((it for it in prefixes if f"{name}.".startswith(f"{it}.")), key=len, default=None)


def _escaped(character: str) -> str:
    if character in "\\'":
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
