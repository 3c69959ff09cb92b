"""`tenantry render`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tenantry.commands.access import AS_KUBECTL, HubAccess


async def render(
    *,
    filename: Annotated[list[Path], Parameter(alias="-f", allow_leading_hyphen=True)],
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Show what Tenants and TenantClasses in a file would change on each cluster. Changes nothing.

    Example: `tenantry render -f payments.yaml`

    Parameters
    ----------
    filename
        YAML or JSON, or - for standard input. May be repeated.
    """
    from tenantry import preview

    documents = [
        document
        for path in filename
        for document in preview.documents_in(
            path, sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        )
    ]
    async with hub.client() as client:
        current = await preview.read_hub(client)
    print(
        "\n".join(preview.differences(current, documents)) or "Nothing would change on any cluster."
    )
