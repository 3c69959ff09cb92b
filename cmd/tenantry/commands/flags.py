"""The flags that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

Output = Annotated[
    Literal["table", "json", "yaml"], Parameter(name="--output", alias="-o", help="The format.")
]
Tenant = Annotated[
    str | None,
    Parameter(name="--namespace", alias="-n", help="The tenant, if the name alone is not enough."),
]
Files = Annotated[list[Path], Parameter(name="--filename", alias="-f", allow_leading_hyphen=True)]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Parameter(help="The least severe messages to log."),
]
LogFormat = Annotated[
    Literal["auto", "json", "text"],
    Parameter(help="auto is text on a terminal, and JSON elsewhere."),
]
