"""The names, labels and annotations that mark a tenant's objects in a member.

A tenant's boundary is what Tenantry writes there for it: its Namespaces, and in each a
ResourceQuota, a LimitRange, a NetworkPolicy and RoleBindings.
"""

from federation.model.base import Document
from sync.kube.objects import MANAGED_BY, labels_of

RESTRICTION_NAME = "tenantry"
"""The name of the ResourceQuota, the LimitRange and the NetworkPolicy in each namespace."""
INTERIM_QUOTA = "tenantry-interim"
"""A second ResourceQuota, which exists only while the first is being changed."""
OUR_QUOTAS = (RESTRICTION_NAME, INTERIM_QUOTA)
BINDING_NAMES = {role: f"tenantry-{role}" for role in ("owner", "editor", "viewer")}
DEPLOYER_BINDING = "tenantry-workloads"
"""The RoleBinding for the user as whom Workloads are applied. See `deployer`."""
OUR_BINDINGS = (*BINDING_NAMES.values(), DEPLOYER_BINDING)

WORKLOAD = "tenantry.io/workload"
"""A label on a pod, which names the Workload on the hub that it belongs to."""
TENANT = "tenant-id"
BOUNDARY = "tenantry.io/boundary"
"""A label on each object of a boundary. Other tools also use `tenant-id`, but not this one."""
ENFORCEMENT = "tenantry.io/enforcement"
"""A label on a namespace: whether the admission policies deny (Enforce) or only warn (Observe)."""
BUDGETED = "tenantry.io/budgeted"
"""A label on a namespace that has part of a tenant's quota. The quota webhook selects by it."""
LEFT_BEHIND = "tenantry.io/left-behind"
"""A label on a deleted tenant's namespace. Its value is that tenant's UID."""
OWNER = "tenantry.io/owner"
"""An annotation on a namespace: <tenant UID>/<namespace>. The name exposes a copied annotation."""
POD_SECURITY = "pod-security.kubernetes.io/"

RESERVED_KEYS = (TENANT, *MANAGED_BY, "kubernetes.io/metadata.name")
RESERVED_PREFIXES = (POD_SECURITY, "tenantry.io/")


def boundary_labels(tenant: str) -> dict[str, str]:
    return {**MANAGED_BY, TENANT: tenant, BOUNDARY: "true"}


def tenant_of(namespace: Document) -> str | None:
    """The tenant that has a namespace. None for a stray label, and for a deleted tenant's."""
    labels = labels_of(namespace)
    return labels.get(TENANT) if BOUNDARY in labels and LEFT_BEHIND not in labels else None


def deployer(tenant: str) -> str:
    """The user as whom a tenant's Workloads are applied. Nobody can log in under that name."""
    return f"system:tenantry:workloads:{tenant}"


def is_reserved(key: str) -> bool:
    """Whether only Tenantry may set this label or annotation on a tenant's namespace."""
    return key in RESERVED_KEYS or key.startswith(RESERVED_PREFIXES)
