"""`tenantry render`: the CLI command that shows a diff of the member clusters for a file.

The file holds Tenants, or TenantClasses, which are settings that several tenants share.
"""

from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Files, Output


async def render(*, filename: Files, output: Output = "table", hub: HubAccess = AS_KUBECTL) -> None:
    """Show what Tenants and TenantClasses in a file would change on each cluster. Changes nothing.

    Example: `tenantry render -f payments.yaml`

    Parameters
    ----------
    filename
        YAML or JSON, or - for standard input. May be repeated.
    """
    from tenantry.client.render import read_files, show

    documents = read_files(filename)
    async with hub.client() as client:
        await show(client, documents, output)
