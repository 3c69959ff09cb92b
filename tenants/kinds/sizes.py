"""How large the kinds that tenant users write may be. docs/api.md lists these limits.

Each bounds work that the hub does without a pause, in the API or in a controller.
"""

from typing import Any

from federation.model.base import Document
from federation.model.limits import (
    METADATA_LIMITS,
    SizeLimit,
    count_values,
    entry_limit,
    value_limit,
)
from federation.model.paths import lookup
from federation.model.resource import Views
from tenants.kinds.tenant_class import TenantClass

MAX_MEMBERS = 1000
MAX_SUBJECTS = 10_000
MAX_WORKLOAD_VALUES = 5000
MAX_PLACEMENT_VALUES = 1200
MAX_PATCHED_VALUES = 25_000
MAX_SECRET_KEYS = 1000
MAX_CLAIMS = 5000

_USE_GROUPS = "name groups instead of their users"
_SPLIT = "split it into several Workloads"


def _items(document: Any, *path: str) -> list[Any]:
    found = lookup(document, path)
    return found if isinstance(found, list) else []


def _subjects(tenant: Document, views: Views) -> int:
    """The subjects of the RoleBindings in one cluster, with self-service used to the full."""
    allowance = lookup(tenant, ("spec", "selfService", "maxNamespaces"))
    class_name = lookup(tenant, ("spec", "class"))
    if not isinstance(allowance, int):
        class_ = views.view(TenantClass).get(class_name) if isinstance(class_name, str) else None
        self_service = class_.spec.self_service if class_ else None
        allowance = self_service.max_namespaces if self_service else 0
    namespaces = max(1, len(_items(tenant, "spec", "namespaces"))) + allowance
    members = _items(tenant, "spec", "members")
    return sum(len(_items(member, "namespaces")) or namespaces for member in members)


def _patched_values(workload: Document, _: Views) -> int:
    """Each patch is tried on its target, and the whole result is checked."""
    sizes: dict[str, int] = {}
    for manifest in _items(workload, "spec", "manifests"):
        title = f"{lookup(manifest, ('kind',))}/{lookup(manifest, ('metadata', 'name'))}"
        sizes[title] = count_values(manifest)
    targets = (lookup(patch, ("target",)) for patch in _items(workload, "spec", "patches"))
    return sum(sizes.get(target, 0) for target in targets if isinstance(target, str))


def _secret_keys(workload: Document, _: Views) -> int:
    manifests = _items(workload, "spec", "manifests")
    secrets = [manifest for manifest in manifests if lookup(manifest, ("kind",)) == "Secret"]
    maps = (secret.get(field) for secret in secrets for field in ("data", "stringData"))
    return sum(len(keys) for keys in maps if isinstance(keys, dict))


def _claims(workload: Document, _: Views) -> int:
    """The scheduler looks for each of a StatefulSet's claims by name."""
    count = 0
    for manifest in _items(workload, "spec", "manifests"):
        stated = (lookup(manifest, ("spec", field)) for field in ("replicas", "parallelism"))
        replicas = max([1, *(number for number in stated if isinstance(number, int))])
        count += replicas * len(_items(manifest, "spec", "volumeClaimTemplates"))
    return count


TENANT_LIMITS = (
    *METADATA_LIMITS,
    entry_limit(("spec", "members"), MAX_MEMBERS, _USE_GROUPS),
    value_limit(("spec", "members"), 8000, _USE_GROUPS),
    SizeLimit("spec.members", MAX_SUBJECTS, "members times namespaces", _subjects, _USE_GROUPS),
)

WORKLOAD_LIMITS = (
    *METADATA_LIMITS,
    value_limit(("spec",), MAX_WORKLOAD_VALUES, _SPLIT),
    value_limit(("spec", "placement"), MAX_PLACEMENT_VALUES, "select clusters by their labels"),
    value_limit(("spec", "rollout"), MAX_PLACEMENT_VALUES, "select clusters by their labels"),
    SizeLimit("spec.manifests", MAX_SECRET_KEYS, "keys in Secrets", _secret_keys, _SPLIT),
    SizeLimit("spec.manifests", MAX_CLAIMS, "claims from volumeClaimTemplates", _claims, _SPLIT),
    SizeLimit(
        "spec.patches",
        MAX_PATCHED_VALUES,
        "values in its targets, counted once for each patch",
        _patched_values,
        "combine patches that have the same target",
    ),
)
