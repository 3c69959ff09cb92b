"""Reading JSON and YAML as people save them, within fixed bounds."""

import codecs
import json
import math
from collections.abc import Hashable
from typing import Any

import yaml

from federation.errors import BadRequest, quoted
from federation.model.paths import spelled

MAX_DEPTH = 64
MAX_EXPANDED_SIZE = 2 * 1024 * 1024
"""How large YAML may become through aliases, in characters plus a little for each value."""

_TOO_DEEP = f"the document is nested more than {MAX_DEPTH} levels deep"
_NODE_COST = 8


def parse_json(raw: bytes) -> Any:
    try:
        return _plain(json.loads(_decode(raw), object_pairs_hook=_Pairs), ())
    except RecursionError:
        raise BadRequest(_TOO_DEEP) from None
    except ValueError as error:
        raise BadRequest(f"not valid JSON: {error}") from error


def parse_yaml(raw: bytes) -> list[Any]:
    """Every document that is not empty. JSON is accepted as well."""
    text = _decode(raw)
    if _is_json(text):
        # Not left to the YAML parser, which refuses JSON's surrogate pairs.
        return [parse_json(raw)]
    try:
        _check_bounds(text)
        documents = list(yaml.load_all(text, _Loader))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The last three are PyYAML's answer to a value that does not fit its tag.
        problem = _located(error) if isinstance(error, yaml.MarkedYAMLError) else error
        raise BadRequest(f"not valid YAML: {problem}") from error
    return [_plain(document, ()) for document in documents if document is not None]


def check_depth(value: Any, depth: int = 0) -> None:
    """Refuse a value, such as the result of a patch, that no parser would have let in."""
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise BadRequest(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            check_depth(item, depth + 1)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as it was written, with any duplicate keys."""


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be a string", key.start_mark)
            if key.value in seen:
                problem = f"duplicate key {quoted(key.value)}"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
            if key.tag != "tag:yaml.org,2002:merge":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# JSON has no dates: what looks like one is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _decode(raw: bytes) -> str:
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadRequest(f"byte {error.start} is not valid text; save the file as UTF-8") from error


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _located(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    return f"{where}{error.problem}"


def _check_bounds(text: str) -> None:
    """Measure the stream of events, before anything is built from it."""
    size = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = _NODE_COST + len(event.value)
            size += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += _NODE_COST
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = opened.pop()
            anchored[anchor] = size - size_before
        if len(opened) > MAX_DEPTH:
            raise BadRequest(_TOO_DEEP)
        if size > MAX_EXPANDED_SIZE:
            raise BadRequest("the YAML expands to more than 2 MiB; use fewer aliases or values")


def _plain(value: Any, path: tuple[str | int, ...]) -> Any:
    """Rebuild a parsed value from JSON's types alone, sharing nothing."""
    if len(path) == MAX_DEPTH and isinstance(value, dict | list):
        raise BadRequest(_TOO_DEEP)
    if isinstance(value, _Pairs | dict):
        result = {}
        for key, item in value.items() if isinstance(value, dict) else value:
            if _plain(key, path) in result:
                raise BadRequest(f"{spelled((*path, key))}: duplicate key")
            result[key] = _plain(item, (*path, key))
        return result
    if isinstance(value, list):
        return [_plain(item, (*path, index)) for index, item in enumerate(value)]
    if problem := _unrepresentable(value):
        raise BadRequest(f"{spelled(path) or 'the document'}: {problem}")
    return value


def _unrepresentable(value: Any) -> str | None:
    if isinstance(value, str):
        lone_surrogate = not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value)
        return "the text is not valid Unicode" if lone_surrogate else None
    if isinstance(value, float):
        return None if math.isfinite(value) else "the number is not finite"
    if isinstance(value, int):
        return None if abs(value) < 2**63 else "the number does not fit in 64 bits"
    return None if value is None else "JSON has no such type of value"
