"""`tenantry render`."""

from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Files, Output


async def render(
    *,
    filename: Files,
    output: Output = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Show what Tenants and TenantClasses in a file would change on each cluster. Changes nothing.

    Example: `tenantry render -f payments.yaml`

    Parameters
    ----------
    filename
        YAML or JSON, or - for standard input. May be repeated.
    """
    from tenantry.client import preview, printing
    from tenantry.client.files import documents_in

    documents = [each for path in filename for each in documents_in(path, preview.PREVIEWED)]
    async with hub.client() as client:
        current = await preview.read_hub(client)
    changes = [*preview.differences(current, documents)]
    if output != "table":
        printing.print_data({"changes": changes}, output)
        return
    for change in changes:
        print(f"=== {change['tenant']} on {change['cluster']}", *change["diff"], sep="\n")
    if not changes:
        print("Nothing would change on any cluster.")
