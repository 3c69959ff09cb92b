"""Parses JSON and YAML from users: request bodies on the hub, and files on the command line.

The result holds only JSON's types. Duplicate keys are refused, and so is a document that is nested
too deeply, has too many values, or grows too large through YAML aliases.
"""

import json
import math
import re
from collections.abc import Hashable
from itertools import chain
from typing import Any

import yaml

from federation.errors import BadRequest, TooLarge, quoted, shortened
from federation.model.limits import count_values
from federation.model.paths import format_path

MAX_DEPTH = 64
MAX_EXPANDED_SIZE = 2 * 1024 * 1024
"""How large YAML may become through aliases, in characters plus a little for each value."""

_TOO_DEEP = f"the document is nested more than {MAX_DEPTH} levels deep"
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NODE_COST = 8
"""What each value adds toward `MAX_EXPANDED_SIZE`, beside its characters."""
_MAX_NUMBER_LENGTH = 1000
"""YAML has numbers in base 60, which take quadratic time to read."""


def parse_json(raw: bytes, max_values: int | None = None) -> Any:
    try:
        document = _as_json_value(json.loads(_decode(raw), object_pairs_hook=_Pairs), ())
    except RecursionError:
        raise BadRequest(_TOO_DEEP) from None
    except ValueError as error:
        raise BadRequest(f"not valid JSON: {error}") from error
    _check_count([document], max_values)
    return document


def parse_yaml(raw: bytes, max_values: int | None = None) -> list[Any]:
    """Every document that is not empty. JSON is accepted as well."""
    text = _decode(raw)
    if _is_json(text):
        # The YAML parser would refuse the surrogate pairs by which JSON escapes characters.
        return [parse_json(raw, max_values)]
    try:
        _check_bounds(text, max_values)
        loaded = list(yaml.load_all(text, _Loader))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # PyYAML raises the last four for a value that does not fit its tag.
        problem = _with_position(error) if isinstance(error, yaml.MarkedYAMLError) else error
        raise BadRequest(f"not valid YAML: {shortened(str(problem), 300)}") from error
    documents = [_as_json_value(document, ()) for document in loaded if document is not None]
    _check_count(documents, max_values)
    return documents


def _check_count(documents: list[Any], max_values: int | None) -> None:
    if max_values is not None and sum(map(count_values, documents)) > max_values:
        raise _too_many(max_values)


def _too_many(max_values: int) -> TooLarge:
    return TooLarge(f"the body has more than the limit of {max_values:,} values")


def check_depth(value: Any) -> None:
    """Refuse a value, such as the result of a patch, that is nested deeper than `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [item for item in level if type(item) in (dict, list)]):
            return
        children = (item.values() if type(item) is dict else item for item in nested)
        level = list(chain.from_iterable(children))
    raise BadRequest(_TOO_DEEP)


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

    def construct_number(self, node: yaml.ScalarNode) -> float:
        if len(node.value) > _MAX_NUMBER_LENGTH:
            raise yaml.MarkedYAMLError(None, None, "the number is too long", node.start_mark)
        is_whole = node.tag.endswith(":int")
        return self.construct_yaml_int(node) if is_whole else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
# JSON has no dates: what looks like one is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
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


def _with_position(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    return f"{where}{error.problem}"


def _check_bounds(text: str, max_values: int | None) -> None:
    """Check the limits on the parser's events, before any value is built from them."""
    size = nodes = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        nodes += isinstance(event, yaml.NodeEvent)
        size += len(getattr(event, "tag", None) or "")  # A %TAG directive can make each one long.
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
        if max_values is not None and nodes > 2 * max_values:  # A value in a map has a key.
            raise _too_many(max_values)


def _as_json_value(value: Any, path: tuple[str | int, ...]) -> Any:
    """Copy a parsed value, refusing what JSON cannot hold. Aliased values become separate."""
    if len(path) == MAX_DEPTH and isinstance(value, dict | list):
        raise BadRequest(_TOO_DEEP)
    if isinstance(value, _Pairs | dict):
        result = {}
        for key, item in value.items() if isinstance(value, dict) else value:
            if _as_json_value(key, path) in result:
                raise BadRequest(f"{format_path((*path, key))}: duplicate key")
            result[key] = _as_json_value(item, (*path, key))
        return result
    if isinstance(value, list):
        return [_as_json_value(item, (*path, index)) for index, item in enumerate(value)]
    if problem := _json_problem(value):
        raise BadRequest(f"{format_path(path) or 'the document'}: {problem}")
    return value


def _json_problem(value: Any) -> str | None:
    if isinstance(value, str):
        lone_surrogate = not value.isascii() and _SURROGATE.search(value)
        return "the text is not valid Unicode" if lone_surrogate else None
    if isinstance(value, float):
        return None if math.isfinite(value) else "the number is not finite"
    if isinstance(value, int):
        return None if abs(value) < 2**63 else "the number does not fit in 64 bits"
    return None if value is None else "JSON has no such type of value"
