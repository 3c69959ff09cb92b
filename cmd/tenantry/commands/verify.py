"""`tenantry verify`: the CLI command that tests a tenant's boundary on live member clusters.

The boundary is what the tenant's users and pods may do. The checks impersonate one of those users,
and send dry runs that ought to be refused.
"""

from pathlib import Path

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Name, Output
from tenantry.commands.values import seconds


async def verify(
    tenant: Name,
    /,
    *,
    cluster: list[str] | None = None,
    network: bool = False,
    image: str | None = None,
    member_kubeconfig: Path | None = None,
    member_context: str | None = None,
    timeout: str = "10m",
    output: Output = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Test a tenant's isolation on its live clusters, as that tenant. Exits with 1 on a failure.

    Example: `tenantry verify payments --network`

    Parameters
    ----------
    tenant
        The tenant.
    cluster
        Only this cluster. May be repeated.
    network
        Also run probe pods, to see whether traffic across the boundary is really blocked.
    image
        A BusyBox image for them that the tenant may run. docker.io/library/busybox:1.37 by default.
    member_kubeconfig
        Go straight to this cluster as its admin, without the hub.
    member_context
        The context to use in that kubeconfig.
    timeout
        How long to wait for the clusters.
    """
    from tenantry.client.printing import waiting_for_clusters
    from tenantry.client.verification import directly, show, through_hub

    if (image and not network) or (member_context and not member_kubeconfig):
        raise UsageError("--image needs --network, and --member-context needs --member-kubeconfig")
    if cluster and member_kubeconfig:
        raise UsageError("--cluster and --member-kubeconfig both choose clusters; give one")
    if member_kubeconfig and hub != AS_KUBECTL:
        raise UsageError(
            "--member-kubeconfig goes past the hub; leave out --kubeconfig and --context"
        )
    probe_image = (image or "docker.io/library/busybox:1.37") if network else None
    async with waiting_for_clusters(seconds("--timeout", timeout)):
        if member_kubeconfig:
            results = await directly(tenant, member_kubeconfig, member_context, probe_image)
        else:
            async with hub.client() as client:
                results = await through_hub(client, tenant, cluster, probe_image)
    show(tenant, results, output)
