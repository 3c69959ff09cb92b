"""`tenantry render`."""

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
    from tenantry.files import documents_in

    documents = [each for path in filename for each in documents_in(path, preview.PREVIEWED)]
    async with hub.client() as client:
        current = await preview.read_hub(client)
    print(
        "\n".join(preview.differences(current, documents)) or "Nothing would change on any cluster."
    )
