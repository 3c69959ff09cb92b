"""`tenantry doctor`: the CLI command that diagnoses faults from the statuses on the hub.

A link is one component on the path from the hub's API to an object in a member cluster, such as
etcd, the cluster's credentials or an admission webhook.
"""

from typing import Annotated

from cyclopts import Parameter

from federation.errors import TenantryError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Output, Tenant


async def doctor(
    *subject: Annotated[
        str, Parameter(help="NAME of a tenant, KIND/NAME, or KIND NAME. All if omitted.")
    ],
    tenant: Tenant = None,
    output: Output = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Name the first broken link, what it affects, and the fix. Exits with 1 if there is one.

    Example: `tenantry doctor`, or `tenantry doctor tenant payments`
    """
    from sync.kube.client import Client
    from sync.kube.kubeconfig import read_kubeconfig
    from tenantry.doctor.collect import run_doctor

    async with Client(await read_kubeconfig(hub.kubeconfig, hub.context), timeout=10) as client:
        count = await run_doctor(client, subject, tenant, output)
    if count:
        raise TenantryError("there is 1 problem" if count == 1 else f"there are {count} problems")
