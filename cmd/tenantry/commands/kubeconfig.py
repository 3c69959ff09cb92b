"""`tenantry kubeconfig`: the CLI command by which an admin gives somebody access to the hub."""

import sys

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.values import duration


async def kubeconfig(
    *, user: str, group: list[str] | None = None, ttl: str = "24h", hub: HubAccess = AS_KUBECTL
) -> None:
    """Print a kubeconfig for the hub, with a new token for this identity. For admins only.

    Example: `tenantry kubeconfig --user ada --group payments-leads > ada.kubeconfig`

    Parameters
    ----------
    user
        The name that tenants list, and that the audit log shows.
    group
        A group of a tenant's members, or a hub role such as tenantry:auditors. May be repeated.
    ttl
        How long the token is valid.
    """
    from federation.auth.identity import HubRole
    from federation.auth.tokens import new_token
    from federation.kinds.access_token import AccessToken
    from sync.kube.kubeconfig import kubeconfig_text

    lifetime, groups = duration("--ttl", ttl), group or []
    if lifetime.total_seconds() < 1:
        raise UsageError("--ttl: must be at least 1s")
    for name in groups:
        if name.startswith("tenantry:") and name not in list(HubRole):
            raise UsageError(f"--group: {name} is not a hub role; they are {', '.join(HubRole)}")
    token, document = new_token(user, groups, lifetime)
    async with hub.client() as client:
        stored = await client.create(AccessToken.kind.path(), document)
    print(kubeconfig_text("tenantry", client.connection, token), end="")
    name, expiry = stored["metadata"]["name"], stored["spec"]["expiresAt"]
    print(f"Valid until {expiry}. To revoke: kubectl delete accesstoken {name}", file=sys.stderr)
