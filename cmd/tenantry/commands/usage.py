"""`tenantry usage`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from tenantry.commands.access import AS_KUBECTL, HubAccess


async def usage(
    tenant: str | None = None,
    /,
    *,
    output: Annotated[Literal["table", "json", "yaml"], Parameter(alias="-o")] = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Show what tenants use of their budgets, by cluster and namespace.

    Example: `tenantry usage payments -o json`

    Parameters
    ----------
    tenant
        Only this tenant.
    output
        The format.
    """
    from tenantry import printing, usage_table
    from tenants.kinds.report import UsageReport
    from tenants.kinds.tenant import Tenant

    async with hub.client() as client:
        if tenant:
            tenants = [await client.get(Tenant.kind.path(tenant))]
        else:
            tenants, _ = await client.list(Tenant.kind.path())
        reports, _ = await client.list(UsageReport.kind.path(namespace=tenant or ""))
    summaries = usage_table.summaries(
        [Tenant.from_document(each) for each in tenants],
        [UsageReport.from_document(each) for each in reports],
    )
    if output != "table":
        printing.print_data({"tenants": summaries}, output)
    elif summaries:
        printing.print_table(*usage_table.table(summaries))
    else:
        print("There are no tenants.")
