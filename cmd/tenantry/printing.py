"""What commands print: tables laid out as kubectl's are, JSON and YAML."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import yaml


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or cut, so that each row stays one line for grep and awk."""
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def print_data(data: Any, style: Literal["json", "yaml"]) -> None:
    if style == "json":
        print(json.dumps(data, indent=2))
    else:
        print(yaml.safe_dump(data, sort_keys=False), end="")
