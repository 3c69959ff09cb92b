"""What `tenantry` commands print: tables laid out as kubectl's are, JSON, YAML and progress."""

import json
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal

from federation.errors import TenantryError

Style = Literal["table", "json", "yaml"]


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Rows are never wrapped or cut, so that each stays one line for grep and awk."""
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
    """Show a spinner and the elapsed time during the block, but only on a terminal."""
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


@asynccontextmanager
async def waiting_for_clusters(seconds: float) -> AsyncIterator[None]:
    """Show a spinner during the block, and fail it if it lasts longer than this."""
    import asyncio

    try:
        async with asyncio.timeout(seconds):
            with waiting("Waiting for the clusters"):
                yield
    except TimeoutError:
        raise TenantryError(f"not every cluster has answered after {seconds:g} s") from None
