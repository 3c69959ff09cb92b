"""`tenantry usage`: the CLI command that asks the hub for tenants' use of cluster resources."""

from typing import Annotated, Literal

from cyclopts import Parameter

from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Tenant


async def usage(
    tenant: Tenant = None,
    *,
    from_: Annotated[str | None, Parameter(name="--from")] = None,
    to: str | None = None,
    by: str | None = None,
    output: Annotated[Literal["table", "json", "yaml", "csv"], Parameter(alias="-o")] = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Show what tenants use now, or with --from, --to, --by or csv, what they used over a period.

    Example: `tenantry usage --from 2026-01-01 --to 2026-02-01 --by label:cost-center -o csv`

    Parameters
    ----------
    from_
        A date, an RFC 3339 time, or a duration before now. By default, the start of the month.
    to
        The end of the period, which is not part of it. By default, now.
    by
        tenant, cluster, namespace, hour, day or label:KEY, or several with commas between them.
    output
        The format.
    """
    from tenantry.client.usage import show_history, show_present

    flags = {"from": from_, "to": to, "by": by}
    period = {name: value for name, value in flags.items() if value is not None}
    async with hub.client() as client:
        if period or output == "csv":
            await show_history(client, tenant, period, output)
        else:
            await show_present(client, tenant, output)
