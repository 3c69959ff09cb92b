"""A workload as it would be on one cluster: its objects, and what they need there. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from federation.kinds.cluster import Cluster
from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from federation.model.quantity import Amounts, total, written
from sync.kube.capacity import Milli, PodRequirements
from sync.kube.objects import CLAIM, name_of
from tenants.budget.plan.counting import claim_size, object_size, pod_size
from tenants.budget.plan.defaulting import defaulted
from tenants.kinds.isolation import Isolation
from tenants.kinds.limits import Limit
from workloads.kinds.manifests import (
    TYPES,
    checked_result,
    claims_of,
    controller_in,
    copy_of,
    title,
)
from workloads.kinds.workload_plan import WorkloadVersion

POD_SPEC = ("spec", "template", "spec")


@dataclass(frozen=True)
class Terms:
    """The tenant's boundary on one cluster."""

    isolation: Isolation
    limits: Sequence[Limit]


@dataclass(frozen=True)
class Variant(PodRequirements):
    objection: str | None = None
    """Why the tenant may not run it there at all."""
    runtime_class: str | None = None
    storage_classes: frozenset[str | None] = frozenset()
    """None stands for the cluster's default."""
    allowed_storage: Sequence[str] | None = None
    each: Milli = field(default_factory=dict)
    """What a replica's pod takes of a quota."""
    claims_each: Milli = field(default_factory=dict)
    """What its claims do, which outlast it."""
    fixed: Milli = field(default_factory=dict)
    """What the other objects do."""

    def cost(self, pods: int, claims: int, *, fixed: bool = True) -> Milli:
        parts = ((self.each, pods), (self.claims_each, claims), (self.fixed, fixed))
        found: Counter[str] = Counter()
        for amounts, count in parts:
            found.update({name: amount * count for name, amount in amounts.items()})
        return dict(+found)


def objects_for(content: WorkloadVersion, cluster: Cluster, isolation: Isolation) -> list[Document]:
    """With the cluster's patches and the tenant's node pool. Raises `ValueError` if one fails."""
    by_title = {title(each): each for each in content.manifests}
    # Each target is checked once, after the last of its patches, whose index is kept with it.
    patched: dict[str, tuple[int, Document]] = {}
    try:
        for index, patch in enumerate(content.patches):
            if patch.clusters.matches(cluster):
                target = patch.target
                so_far = patched[target][1] if target in patched else copy_of(by_title[target])
                patched[target] = index, patch.applied_in_place(so_far)
        for target in patched:
            index, result = patched[target]
            by_title[target] = checked_result(by_title[target], result)
    except ValueError as error:
        raise ValueError(f"patches[{index}] {error}") from error
    if controller := controller_in([*by_title.values()]):
        pod = in_pool(lookup(controller, POD_SPEC), isolation)
        by_title[title(controller)] = assigned(controller, POD_SPEC, pod)
    return [*by_title.values()]


def in_pool(pod: Document, isolation: Isolation) -> Document:
    if isolation.node_pool is None:
        return pod
    labels, stated = isolation.node_pool.labels, pod.get("tolerations", [])
    tolerations = [{"key": key, "operator": "Equal", "value": it} for key, it in labels.items()]
    return pod | {
        "nodeSelector": labels | pod.get("nodeSelector", {}),
        "tolerations": stated + [each for each in tolerations if each not in stated],
    }


def claims_for(manifests: Sequence[Document], replicas: int) -> dict[str, Document | None]:
    """Every claim that it uses, by name. None for one that somebody else has made."""
    controller = controller_in(manifests)
    claims: dict[str, Document | None] = dict.fromkeys(claims_of(controller) if controller else ())
    claims |= {name_of(each): each for each in manifests if each["kind"] == CLAIM.kind}
    for template in _templates(controller):
        first = lookup(controller, ("spec", "ordinals", "start")) or 0
        for ordinal in range(first, first + replicas):
            name = f"{name_of(template)}-{name_of(controller or {})}-{ordinal}"
            claims[name] = CLAIM.new(template["metadata"] | {"name": name}, spec=template["spec"])
    return claims


def variant_of(content: WorkloadVersion, cluster: Cluster, terms: Terms) -> Variant:
    try:
        manifests = objects_for(content, cluster, terms.isolation)
    except ValueError as error:
        return Variant(objection=str(error))
    controller = controller_in(manifests)
    pod = defaulted(lookup(controller, POD_SPEC), terms.limits) if controller else {}
    size, default_class = pod_size(pod) if pod else {}, cluster.status.default_storage_class
    templates = _templates(controller)
    claims = [*templates, *(each for each in manifests if each["kind"] == CLAIM.kind)]
    classes = frozenset(each["spec"].get("storageClassName") for each in claims)
    choices = [
        pod.get(key) for key in ("nodeSelector", "affinity", "tolerations", "runtimeClassName")
    ]
    return replace(
        Variant.of(pod, size) if pod else Variant(),
        runtime_class=pod.get("runtimeClassName"),
        key=digest(
            [written(size), choices, sorted(map(str, classes)), terms.isolation.storage_classes]
        ),
        objection=next(_objections(pod, claims, terms.isolation), None),
        storage_classes=classes,
        allowed_storage=terms.isolation.storage_classes,
        each=_milli(size),
        claims_each=_milli(total(_claim_size(each, default_class) for each in templates)),
        fixed=_milli(total(_object_size(each, default_class) for each in manifests)),
    )


def _templates(controller: Document | None) -> list[Document]:
    return lookup(controller, ("spec", "volumeClaimTemplates")) or []


def _objections(pod: Document, claims: Sequence[Document], isolation: Isolation) -> Iterator[str]:
    """What would stop it on this cluster but perhaps not on another. The guards check the rest."""
    allowed, wanted = isolation.runtime_classes, pod.get("runtimeClassName")
    if pod and allowed is not None and (wanted or "") not in (allowed or [""]):
        yield f"the tenant's runtime classes here are: {', '.join(allowed) or 'none'}"
    if (
        pod
        and (pool := isolation.node_pool)
        and not pool.labels.items() <= pod["nodeSelector"].items()
    ):
        yield "its nodeSelector leads outside the tenant's node pool"
    modes = {mode for claim in claims for mode in claim["spec"].get("accessModes", ())}
    if isolation.access_modes is not None and not modes <= set(isolation.access_modes):
        yield f"the tenant's access modes here are: {', '.join(isolation.access_modes) or 'none'}"


def _claim_size(claim: Document, default_class: str | None) -> Amounts:
    return claim_size(claim | {"spec": {"storageClassName": default_class} | claim["spec"]})


def _object_size(manifest: Document, default_class: str | None) -> Amounts:
    type_ = TYPES[manifest["kind"]]
    if type_ is CLAIM:
        return _claim_size(manifest, default_class)
    return object_size(type_.group, type_.plural, manifest)


def _milli(amounts: Amounts) -> Milli:
    return {name: amount.milli for name, amount in amounts.items() if amount.milli}
