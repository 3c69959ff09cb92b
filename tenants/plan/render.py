"""Builds the Kubernetes objects that a member cluster's worker applies for one tenant's plan.

Each active namespace has a boundary: the Namespace, the objects that restrict it, and the
RoleBindings of the tenant's members. The Namespace's annotations carry the tenant's settings to the
guards, which are admission policies that all tenants share. No I/O.

A `Version` is the tenant's settings as rolled out to this cluster. If it `observes` (`enforcement:
Observe`), no restrictions are built. `with_digest` annotates an object with its digest, to find
drift.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from sync.kube.drift import with_digest
from sync.kube.objects import (
    CILIUM_POLICY,
    CLUSTER_ROLE,
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
)
from tenants.budget.plan.extended import extended_among
from tenants.budget.plan.webhook_configuration import namespace_labels
from tenants.guards import settings
from tenants.kinds.deleted_tenant import members_on
from tenants.kinds.isolation import Isolation
from tenants.kinds.plan import TenantPlanSpec, Version
from tenants.kinds.spec import NamespaceSpec, TenantMember
from tenants.labels import (
    BINDING_NAMES,
    DEPLOYER_BINDING,
    ENFORCEMENT,
    POD_SECURITY,
    RESTRICTION_NAME,
    boundary_labels,
    deployer,
)
from tenants.plan.cilium import cilium_spec
from tenants.plan.network import network_rules, policy_spec
from tenants.plan.ownership import owner_annotation

RESTRICTION_TYPES = (RESOURCE_QUOTA, LIMIT_RANGE, NETWORK_POLICY)

_ROLE_REFERENCE = {"apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.kind}


@dataclass(frozen=True)
class Boundary:
    """One namespace's objects, in the stages in which they are applied."""

    namespace: Document
    restrictions: list[Document]
    """The NetworkPolicy and the LimitRange. The ResourceQuota follows the QuotaLedger instead."""
    access: list[Document]


@dataclass
class _Grant:
    """Where one subject has a role."""

    subject: Document
    everywhere: bool = False
    namespaces: set[str] = field(default_factory=set)


_Grants = dict[tuple[str, str], list[_Grant]]
"""By the name of the RoleBinding, and the tenant role whose ClusterRole it binds."""


def render(
    tenant: str,
    plan: TenantPlanSpec,
    cluster: Cluster,
    foreign: Collection[str] = (),
    deployed_to: Collection[str] = (),
    extended_in_use: Mapping[str, Collection[str]] | None = None,
) -> dict[str, Boundary]:
    """The boundary of each active namespace.

    `foreign` names the namespaces that exist and are somebody else's, which the guards must not
    count as the tenant's. `deployed_to` names the namespaces with Workloads. `extended_in_use`
    gives, by namespace, the extended resources that the budget omits but its quota still allows.
    """
    assignment, version = plan.clusters[cluster.name], plan.version_on(cluster)
    _, network, isolation = version.on(cluster)
    limits, quota = plan.limits_on(cluster), plan.tenant.quota
    policy = policy_spec(network_rules(tenant, network, cluster, plan.gateways))
    grants = _grants(plan.tenant.members, cluster)
    # Workloads are applied as the deployer user, who is an editor only in namespaces that have any.
    workloads = {"kind": "User", "name": deployer(tenant), "apiGroup": ROLE_BINDING.group}
    grants[DEPLOYER_BINDING, "editor"] = [_Grant(workloads, namespaces=set(deployed_to))]
    described = {entry.name: entry for entry in version.namespaces}
    active = assignment.namespaces("Active")
    labels = _namespace_labels(tenant, version, isolation)
    if quota and quota.is_dynamic and not version.observes:
        labels |= namespace_labels(quota.hard)
    annotations = settings.annotations(
        isolation,
        cluster.spec.platform.registries,
        [name for name in active if name not in foreign],
        budgeted=plan.has_quota_on(cluster.name),
    )

    boundaries = {}
    for name in active:
        specs = {NETWORK_POLICY: policy}
        if limits:
            specs[LIMIT_RANGE] = {"limits": [limit.completed().document() for limit in limits]}
        own = described.get(name) or NamespaceSpec(name=name)
        in_use = (extended_in_use or {}).get(name, ())
        allowed = extended_among(quota.hard).union(in_use) if quota else None
        merged = own.annotations | annotations | settings.extended_resources(allowed)
        merged |= owner_annotation(plan.tenant_uid, name)
        metadata = {"name": name, "labels": own.labels | labels, "annotations": merged}
        shared = {"namespace": name, "labels": boundary_labels(tenant)}
        restrictions = [
            with_digest(type_.new({"name": RESTRICTION_NAME, **shared}, spec=specs[type_]))
            for type_ in RESTRICTION_TYPES
            if type_ in specs and not version.observes
        ]
        access = list(_bindings(shared, grants, cluster))
        boundaries[name] = Boundary(with_digest(NAMESPACE.new(metadata)), restrictions, access)
    return boundaries


def cilium_name(tenant: str) -> str:
    return f"{RESTRICTION_NAME}-{tenant}"


def render_cilium(tenant: str, plan: TenantPlanSpec, cluster: Cluster) -> Document | None:
    version = plan.version_on(cluster)
    if version.observes:
        return None
    rules = network_rules(tenant, version.on(cluster).network, cluster, plan.gateways)
    metadata = {"name": cilium_name(tenant), "labels": boundary_labels(tenant)}
    return with_digest(CILIUM_POLICY.new(metadata, spec=cilium_spec(tenant, rules)))


def narrowed(binding: Document, live: Document | None) -> Document | None:
    """The part of a binding that grants nothing new, or None if even the role is new."""
    if live is None or live["roleRef"] != binding["roleRef"]:
        return None
    present = set(map(_key, live.get("subjects", ())))
    kept = [subject for subject in binding["subjects"] if _key(subject) in present]
    return binding if kept == binding["subjects"] else with_digest(binding | {"subjects": kept})


def subject_of(member: TenantMember, cluster: Cluster) -> Document:
    if member.namespace:
        return {"kind": member.kind, "name": member.name, "namespace": member.namespace}
    platform = cluster.spec.platform
    prefix = platform.user_prefix if member.kind == "User" else platform.group_prefix
    name = f"{prefix or ''}{member.name}"
    return {"kind": member.kind, "name": name, "apiGroup": ROLE_BINDING.group}


def _namespace_labels(tenant: str, version: Version, isolation: Isolation) -> dict[str, str]:
    level = isolation.pod_security or "baseline"
    security: dict[str, str] = {"warn": level, "audit": level}
    if not version.observes:
        # Set enforce-version, so that pinning an older, laxer Pod Security version is drift.
        security |= {"enforce": level, "enforce-version": "latest"}
    labels = {f"{POD_SECURITY}{mode}": value for mode, value in security.items()}
    return labels | boundary_labels(tenant) | {ENFORCEMENT: version.enforcement or "Enforce"}


def _grants(members: list[TenantMember], cluster: Cluster) -> _Grants:
    """The subjects are sorted and unique, so that reordering the members never causes a write."""
    by_role: dict[str, dict[tuple[str, str, str], _Grant]] = {role: {} for role in BINDING_NAMES}
    for member in members_on(cluster, members):
        subject = subject_of(member, cluster)
        grant = by_role[member.role].setdefault(_key(subject), _Grant(subject))
        grant.everywhere |= member.namespaces is None
        grant.namespaces.update(member.namespaces or ())
    return {
        (BINDING_NAMES[role], role): [found[key] for key in sorted(found)]
        for role, found in by_role.items()
    }


def _bindings(metadata: Document, grants: _Grants, cluster: Cluster) -> Iterator[Document]:
    """The RoleBindings of the namespace that `metadata` names, except those with no subject."""
    namespace, roles = metadata["namespace"], cluster.spec.platform.roles
    for (name, role), granted in grants.items():
        applying = (grant for grant in granted if grant.everywhere or namespace in grant.namespaces)
        if subjects := [grant.subject for grant in applying]:
            reference = _ROLE_REFERENCE | {"name": getattr(roles, role)}
            binding = ROLE_BINDING.new({"name": name, **metadata}, roleRef=reference)
            yield with_digest(binding | {"subjects": subjects})


def _key(subject: Document) -> tuple[str, str, str]:
    return subject["kind"], subject["name"], subject.get("namespace", "")
