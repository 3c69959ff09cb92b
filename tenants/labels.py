"""The labels that mark a tenant's objects in a member."""

from sync.objects import MANAGED_BY

TENANT = "tenant-id"
BOUNDARY = "tenantry.io/boundary"
POD_SECURITY = "pod-security.kubernetes.io/"

_RESERVED_KEYS = (TENANT, *MANAGED_BY, "kubernetes.io/metadata.name")
_RESERVED_PREFIXES = (POD_SECURITY, "tenantry.io/")


def boundary_labels(tenant: str) -> dict[str, str]:
    return {**MANAGED_BY, TENANT: tenant, BOUNDARY: "true"}


def is_reserved(key: str) -> bool:
    return key in _RESERVED_KEYS or key.startswith(_RESERVED_PREFIXES)
