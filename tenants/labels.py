"""The names and labels that mark a tenant's objects in a member."""

from sync.objects import MANAGED_BY

FENCE_NAME = "tenantry"
BINDING_NAMES = {role: f"tenantry-{role}" for role in ("owner", "editor", "viewer")}
DEPLOYER_BINDING = "tenantry-workloads"
OUR_BINDINGS = (*BINDING_NAMES.values(), DEPLOYER_BINDING)

WORKLOAD = "tenantry.io/workload"
TENANT = "tenant-id"
BOUNDARY = "tenantry.io/boundary"
ENFORCEMENT = "tenantry.io/enforcement"
POD_SECURITY = "pod-security.kubernetes.io/"

RESERVED_KEYS = (TENANT, *MANAGED_BY, "kubernetes.io/metadata.name")
RESERVED_PREFIXES = (POD_SECURITY, "tenantry.io/")


def boundary_labels(tenant: str) -> dict[str, str]:
    return {**MANAGED_BY, TENANT: tenant, BOUNDARY: "true"}


def deployer(tenant: str) -> str:
    """The user as whom a tenant's Workloads are applied. Nobody can log in under that name."""
    return f"system:tenantry:workloads:{tenant}"


def is_reserved(key: str) -> bool:
    return key in RESERVED_KEYS or key.startswith(RESERVED_PREFIXES)
