"""What commands print: tables laid out as kubectl's are, JSON and YAML."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

Style = Literal["table", "json", "yaml"]


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or cut, so that each row stays one line for grep and awk."""
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def print_data(data: Any, style: Literal["json", "yaml"]) -> None:
    import yaml

    if style == "json":
        print(json.dumps(data, indent=2))
    else:
        print(yaml.safe_dump(data, sort_keys=False), end="")


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """A spinner with the time so far, on a terminal only, so that scripts see none of it."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        progress.add_task(what, total=None)
        yield
