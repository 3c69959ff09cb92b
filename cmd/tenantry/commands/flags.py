"""The types of the flags that mean the same in every command of the `tenantry` CLI."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter


def _check_name(_: object, name: str | None) -> None:
    from federation.model.names import dns_label

    if name is not None:
        dns_label(name)


Name = Annotated[str, Parameter(validator=_check_name)]
"""The name of a tenant or a cluster. It is validated, since an empty name (from an unset shell
variable) would make the URL address the whole collection."""
Output = Annotated[
    Literal["table", "json", "yaml"], Parameter(name="--output", alias="-o", help="The format.")
]
Tenant = Annotated[
    str | None,
    Parameter(
        name=("--tenant", "--namespace"),
        alias="-n",
        validator=_check_name,
        help="Only in this tenant.",
    ),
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
