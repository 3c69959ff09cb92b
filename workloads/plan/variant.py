"""What a Workload would need on one particular cluster. No I/O.

A Workload differs from cluster to cluster, because patches select clusters, and the tenant's node
pool and default limits can differ too. A `Variant` is the result for one cluster, reduced to what
the hub's scheduler needs: the pod's requirements of a node, and what the objects cost in quota.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from federation.kinds.cluster import Cluster
from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from federation.model.quantity import Amounts, total, written
from sync.kube.capacity import Milli, PodRequirements, Restriction
from sync.kube.objects import CLAIM, name_of
from tenants.budget.plan.counting import claim_size, object_size, pod_size
from tenants.budget.plan.defaulting import defaulted
from tenants.kinds.isolation import Isolation
from tenants.kinds.limits import Limit
from workloads.kinds.manifests import TYPES, claim_templates, claims_of, controller_in, patched
from workloads.kinds.workload_plan import WorkloadVersion

POD_SPEC = ("spec", "template", "spec")
NOT_ALLOWED = "NotAllowedForTenant"
"""The subject is the field of the tenant's spec.isolation that forbids it."""
PATCH_FAILED = "PatchFailed"


@dataclass(frozen=True)
class TenantRules:
    """The tenant's isolation rules and default limits on one cluster."""

    isolation: Isolation
    limits: Sequence[Limit]


@dataclass(frozen=True)
class Variant(PodRequirements):
    objection: Restriction | None = None
    """Why the tenant may not run it on this cluster at all."""
    runtime_class: str | None = None
    storage_classes: frozenset[str | None] = frozenset()
    """None stands for the cluster's default."""
    allowed_storage: Sequence[str] | None = None
    pod_cost: Milli = field(default_factory=dict)
    """The quota that one replica's pod takes."""
    claims_cost: Milli = field(default_factory=dict)
    """The quota that one replica's claims take. They outlast its pod."""
    fixed_cost: Milli = field(default_factory=dict)
    """The quota that the other objects take, however many replicas there are."""

    def cost(self, pods: int, claims: int, *, fixed: bool = True) -> Milli:
        """The quota for so many pods, and for the claims of so many replicas."""
        parts = ((self.pod_cost, pods), (self.claims_cost, claims), (self.fixed_cost, fixed))
        found: Counter[str] = Counter()
        for amounts, count in parts:
            found.update({name: amount * count for name, amount in amounts.items()})
        return dict(+found)


def objects_for(content: WorkloadVersion, cluster: Cluster, isolation: Isolation) -> list[Document]:
    """The manifests with this cluster's patches and node pool. A bad patch raises `ValueError`."""
    manifests = patched(content.manifests, content.patches, cluster)
    if controller := controller_in(manifests):
        pod = in_pool(lookup(controller, POD_SPEC), isolation)
        manifests[manifests.index(controller)] = assigned(controller, POD_SPEC, pod)
    return manifests


def in_pool(pod: Document, isolation: Isolation) -> Document:
    """A pod's spec, with the node selector and tolerations of the tenant's node pool, if any."""
    if isolation.node_pool is None:
        return pod
    labels, stated = isolation.node_pool.labels, pod.get("tolerations", [])
    tolerations = [{"key": key, "operator": "Equal", "value": labels[key]} for key in labels]
    return pod | {
        "nodeSelector": labels | pod.get("nodeSelector", {}),
        "tolerations": stated + [added for added in tolerations if added not in stated],
    }


def claims_for(manifests: Sequence[Document], replicas: int) -> dict[str, Document | None]:
    """Every PersistentVolumeClaim that the pods use, by name. None if the manifests lack it."""
    controller = controller_in(manifests)
    claims: dict[str, Document | None] = dict.fromkeys(claims_of(controller) if controller else ())
    claims |= {name_of(claim): claim for claim in manifests if claim["kind"] == CLAIM.kind}
    for template in claim_templates(controller):
        first = lookup(controller, ("spec", "ordinals", "start")) or 0
        for ordinal in range(first, first + replicas):
            name = f"{name_of(template)}-{name_of(controller or {})}-{ordinal}"
            claims[name] = CLAIM.new(template["metadata"] | {"name": name}, spec=template["spec"])
    return claims


def variant_of(content: WorkloadVersion, cluster: Cluster, rules: TenantRules) -> Variant:
    try:
        manifests = objects_for(content, cluster, rules.isolation)
    except ValueError as error:
        return Variant(objection=Restriction(PATCH_FAILED, str(error)))
    controller = controller_in(manifests)
    pod = defaulted(lookup(controller, POD_SPEC), rules.limits) if controller else {}
    size, default_class = pod_size(pod) if pod else {}, cluster.status.default_storage_class
    templates = claim_templates(controller)
    claims = [*templates, *(claim for claim in manifests if claim["kind"] == CLAIM.kind)]
    classes = frozenset(claim["spec"].get("storageClassName") for claim in claims)
    node_choice = map(pod.get, ("nodeSelector", "affinity", "tolerations", "runtimeClassName"))
    needs = [written(size), [*node_choice], sorted(map(str, classes))]
    return replace(
        Variant.of(pod, size) if pod else Variant(),
        runtime_class=pod.get("runtimeClassName"),
        key=digest([*needs, rules.isolation.storage_classes]),
        objection=_objection(pod, claims, rules.isolation),
        storage_classes=classes,
        allowed_storage=rules.isolation.storage_classes,
        pod_cost=_milli(size),
        claims_cost=_milli(total(_claim_size(claim, default_class) for claim in templates)),
        fixed_cost=_milli(total(_object_size(manifest, default_class) for manifest in manifests)),
    )


def _objection(pod: Document, claims: Sequence[Document], rules: Isolation) -> Restriction | None:
    """Checks only the rules that may differ by cluster. The member's admission checks the rest."""
    allowed, wanted, pool = rules.runtime_classes, pod.get("runtimeClassName"), rules.node_pool
    if pod and allowed is not None and (wanted or "") not in (allowed or [""]):
        message = f"the tenant's runtime classes here are: {', '.join(allowed) or 'none'}"
        return Restriction(NOT_ALLOWED, message, "runtimeClasses")
    if pod and pool and not pool.labels.items() <= pod["nodeSelector"].items():
        message = "its nodeSelector leads outside the tenant's node pool"
        return Restriction(NOT_ALLOWED, message, "nodePool")
    modes = {mode for claim in claims for mode in claim["spec"].get("accessModes", ())}
    if rules.access_modes is not None and not modes <= set(rules.access_modes):
        message = f"the tenant's access modes here are: {', '.join(rules.access_modes) or 'none'}"
        return Restriction(NOT_ALLOWED, message, "accessModes")
    return None


def _claim_size(claim: Document, default_class: str | None) -> Amounts:
    return claim_size(claim | {"spec": {"storageClassName": default_class} | claim["spec"]})


def _object_size(manifest: Document, default_class: str | None) -> Amounts:
    type_ = TYPES[manifest["kind"]]
    if type_ is CLAIM:
        return _claim_size(manifest, default_class)
    return object_size(type_.group, type_.plural, manifest)


def _milli(amounts: Amounts) -> Milli:
    return {name: amount.milli for name, amount in amounts.items() if amount.milli}
