"""The objects that a tenant has in one member: a pure function of its plan and the Cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar, get_args

from federation.kinds.cluster import Cluster
from federation.model.base import Document, Model
from federation.model.quantity import Amounts, Quantity, written
from sync.drift import stamped
from sync.objects import (
    CLUSTER_ROLE,
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    ObjectType,
)
from tenants.kinds.limits import Limit
from tenants.kinds.plan import Assignment
from tenants.kinds.spec import Isolation, NamespaceSpec, Network, Role, TenantMember, TenantSpec
from tenants.labels import POD_SECURITY, boundary_labels
from tenants.network import policy_spec

FENCE_TYPES = (RESOURCE_QUOTA, LIMIT_RANGE, NETWORK_POLICY)
FENCE_NAME = "tenantry"
BINDING_NAMES = {role: f"tenantry-{role}" for role in get_args(Role)}

_DEFAULT_REQUESTS = {"cpu": Quantity.parse("100m"), "memory": Quantity.parse("128Mi")}
_DEFAULT_LIMITS = {"cpu": Quantity.parse("500m"), "memory": Quantity.parse("512Mi")}

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Boundary:
    """One namespace's objects, in the stages in which they are applied."""

    namespace: Document
    fences: list[Document]
    access: list[Document]


def render(
    tenant: str, spec: TenantSpec, assignment: Assignment, cluster: Cluster
) -> dict[str, Boundary]:
    """The boundary of each active namespace."""
    limits, network, isolation = _settings(spec, cluster)
    policy = policy_spec(tenant, network, cluster)
    members = [each for each in spec.members if not each.clusters or each.clusters.matches(cluster)]
    described = {each.name: each for each in spec.namespaces or () if not isinstance(each, str)}

    boundaries = {}
    for name in assignment.namespaces("Active"):
        fences = {NETWORK_POLICY: policy}
        if share := assignment.slots[name].share:
            fences[RESOURCE_QUOTA] = {"hard": written(share)}
        if limits:
            fences[LIMIT_RANGE] = {"limits": [each.completed().document() for each in limits]}
        boundaries[name] = Boundary(
            namespace=_namespace(
                tenant, described.get(name) or NamespaceSpec(name=name), isolation
            ),
            fences=[
                _object(type_, tenant, name, FENCE_NAME, spec=fences[type_])
                for type_ in FENCE_TYPES
                if type_ in fences
            ],
            access=list(_bindings(tenant, name, members, cluster)),
        )
    return boundaries


def narrowed(binding: Document, live: Document | None) -> Document | None:
    """The part of a binding that grants nothing new, or None if even the role is new."""
    if live is None or live["roleRef"] != binding["roleRef"]:
        return None
    kept = [each for each in binding["subjects"] if each in live.get("subjects", ())]
    if kept == binding["subjects"]:
        return binding
    return stamped({**binding, "subjects": kept})


def _settings(spec: TenantSpec, cluster: Cluster) -> tuple[list[Limit], Network, Isolation]:
    limits = [_default_limit(spec.quota.hard if spec.quota else {})]
    network, isolation = Network(), Isolation()
    for layer in (spec, *(each for each in spec.overrides if each.clusters.matches(cluster))):
        limits = limits if layer.limits is None else layer.limits
        network = _overlaid(network, layer.network)
        isolation = _overlaid(isolation, layer.isolation)
    return limits, network, isolation


def _overlaid(base: M, layer: M | None) -> M:
    return base.but(**{field: value for field, value in layer or () if value is not None})


def _default_limit(budget: Amounts) -> Limit:
    """A quota refuses a pod that does not state what it limits, so ordinary pods need defaults."""
    limits = {name: value for name, value in _DEFAULT_LIMITS.items() if f"limits.{name}" in budget}
    return Limit(type="Container", default_request=_DEFAULT_REQUESTS, default=limits)


def _namespace(tenant: str, namespace: NamespaceSpec, isolation: Isolation) -> Document:
    level: str = isolation.pod_security or "baseline"
    security = {f"{POD_SECURITY}{mode}": level for mode in ("enforce", "warn", "audit")}
    # Stated, so that pinning an old and laxer version of the level counts as drift.
    security[f"{POD_SECURITY}enforce-version"] = "latest"
    metadata = {
        "name": namespace.name,
        "labels": namespace.labels | security | boundary_labels(tenant),
        "annotations": namespace.annotations,
    }
    return stamped(NAMESPACE.new(metadata))


def _bindings(
    tenant: str, namespace: str, members: list[TenantMember], cluster: Cluster
) -> Iterator[Document]:
    present = [each for each in members if each.namespaces is None or namespace in each.namespaces]
    for role, binding_name in BINDING_NAMES.items():
        # Sorted and unique, so that the order of a list never causes a write.
        subjects = sorted({_subject(each, cluster) for each in present if each.role == role})
        if subjects:
            name = getattr(cluster.spec.platform.roles, role)
            yield _object(
                ROLE_BINDING,
                tenant,
                namespace,
                binding_name,
                roleRef={"apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.kind, "name": name},
                subjects=[dict(subject) for subject in subjects],
            )


def _subject(member: TenantMember, cluster: Cluster) -> tuple[tuple[str, str], ...]:
    if member.namespace:
        return ("kind", member.kind), ("name", member.name), ("namespace", member.namespace)
    platform = cluster.spec.platform
    prefix = platform.user_prefix if member.kind == "User" else platform.group_prefix
    name = f"{prefix or ''}{member.name}"
    return ("kind", member.kind), ("name", name), ("apiGroup", ROLE_BINDING.group)


def _object(
    type_: ObjectType, tenant: str, namespace: str, name: str, **fields: object
) -> Document:
    metadata = {"name": name, "namespace": namespace, "labels": boundary_labels(tenant)}
    return stamped(type_.new(metadata, **fields))
