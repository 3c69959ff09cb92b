"""How large a Workload may be. docs/api.md lists these limits.

The hub serves every tenant from one event loop. Each limit bounds a step that cannot be
interrupted, in the API or in a controller, so that one large Workload cannot stall the others.

The API checks the limits on each write. A value is one node of the JSON document.
"""

from federation.model.base import Document
from federation.model.limits import METADATA_LIMITS, SizeLimit, count_values, items_at, value_limit
from federation.model.paths import lookup
from federation.model.resource import Views

MAX_WORKLOAD_VALUES = 5000
MAX_PLACEMENT_VALUES = 1200
MAX_PATCHED_VALUES = 25_000
MAX_SECRET_KEYS = 1000
MAX_CLAIMS = 5000

_SPLIT = "split it into several Workloads"


def _patched_values(workload: Document, _: Views) -> int:
    """The size of each patch's target, summed: validating a patch checks the whole result."""
    sizes: dict[str, int] = {}
    for manifest in items_at(workload, "spec", "manifests"):
        title = f"{lookup(manifest, ('kind',))}/{lookup(manifest, ('metadata', 'name'))}"
        sizes[title] = count_values(manifest)
    targets = (lookup(patch, ("target",)) for patch in items_at(workload, "spec", "patches"))
    return sum(sizes.get(target, 0) for target in targets if isinstance(target, str))


def _secret_keys(workload: Document, _: Views) -> int:
    manifests = items_at(workload, "spec", "manifests")
    secrets = [manifest for manifest in manifests if lookup(manifest, ("kind",)) == "Secret"]
    maps = (secret.get(field) for secret in secrets for field in ("data", "stringData"))
    return sum(len(keys) for keys in maps if isinstance(keys, dict))


def _claims(workload: Document, _: Views) -> int:
    """How many claims the StatefulSet makes. The scheduler looks for each by name."""
    count = 0
    for manifest in items_at(workload, "spec", "manifests"):
        stated = (lookup(manifest, ("spec", field)) for field in ("replicas", "parallelism"))
        replicas = max([1, *(number for number in stated if isinstance(number, int))])
        count += replicas * len(items_at(manifest, "spec", "volumeClaimTemplates"))
    return count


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
