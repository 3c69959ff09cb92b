"""Warnings about what weakens a tenant's isolation in a member, and is not ours to change. No I/O.

The member's worker puts these warnings into its report on the tenant. An object is called foreign
if it is in a tenant's namespace, and Tenantry did not write it.
"""

from collections.abc import Collection, Iterable, Iterator

from federation.errors import some
from federation.kinds.cluster import Exempt
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, parse_amounts
from sync.kube.objects import labels_of, metadata_only, name_of
from tenants.guards.settings import format_node_pool
from tenants.kinds.isolation import NodePoolChoice
from tenants.kinds.report import ExhaustedQuota
from tenants.labels import BOUNDARY, TENANT
from tenants.plan.network import selected_tenant, tenant_selector
from tenants.plan.subjects import SUSPENDED, identity_of, subjects_of

_EVERYWHERE = ("0.0.0.0/0", "::/0")


def trimmed_quota(quota: Document) -> Document:
    """Of a foreign quota's figures, keep only which resources are used up."""
    hard, used = (parse_amounts(lookup(quota, ("status", part))) for part in ("hard", "used"))
    spent = [name for name, most in sorted(hard.items()) if ZERO < most <= used.get(name, ZERO)]
    return metadata_only(quota) | {"spent": spent}


def exhausted_quotas(quotas: Iterable[Document]) -> list[ExhaustedQuota]:
    spent = sorted((quota for quota in quotas if quota["spent"]), key=name_of)
    return [
        ExhaustedQuota(quota=_full_name(quota), message=_quota_warning(quota)) for quota in spent
    ]


def foreign_objects(quotas: Iterable[Document], policies: Iterable[Document]) -> list[str]:
    wide_open = map(_full_name, filter(_is_open, policies))
    found = (f"NetworkPolicy {policy} allows traffic with anybody" for policy in wide_open)
    return sorted([*map(_quota_warning, quotas), *found])


def _quota_warning(quota: Document) -> str:
    spent = some(quota["spent"])
    effect = f"has no room for more {spent}" if spent else "also limits the tenant"
    return f"ResourceQuota {_full_name(quota)} is not the hub's, and {effect}"


def foreign_subjects(
    bindings: Iterable[Document], own: Collection[str], exempt: Exempt
) -> list[str]:
    """The foreign RoleBindings that let in somebody whom `spec.members` does not control."""

    def is_expected(subject: Document) -> bool:
        kind, name = identity_of(subject)
        if subject["kind"] == "ServiceAccount":
            home = subject.get("namespace")
            return not home or home in own or name in exempt.users
        if kind == "User":
            return name in exempt.users or name.startswith(SUSPENDED)
        return name in exempt.groups

    found = []
    for binding in bindings:
        subjects = subjects_of(binding) if BOUNDARY not in labels_of(binding) else ()
        if names := some([subject["name"] for subject in subjects if not is_expected(subject)]):
            found.append(f"RoleBinding {_full_name(binding)} is not the hub's, and lets in {names}")
    return sorted(found)


def stray_warnings(
    tenant: str, strays: Collection[str], policies: Iterable[Document]
) -> Iterator[str]:
    """For namespaces that carry the tenant's label without being its own."""
    label = f"{TENANT}={tenant}"
    yield (
        f"the label {label} is also on {some(sorted(strays))}, which is not the tenant's and is "
        "no network peer; see `tenantry doctor`"
    )
    for policy in policies:
        peers = (peer for peers in _peer_lists(policy) for peer in peers or ())
        own = (peer["namespaceSelector"] for peer in peers if selected_tenant(peer) == tenant)
        if any(selector != tenant_selector(tenant) for selector in own):
            yield (
                f"NetworkPolicy {_full_name(policy)} is not the hub's, and selects every namespace "
                f"with {label}; drop that rule, since the tenant's namespaces are open already"
            )


def pool_warnings(
    pool: NodePoolChoice, nodes: Iterable[Document], *, shared: bool
) -> Iterator[str]:
    """For a tenant's node pool. `shared` means that the pool is dedicated to another tenant."""
    name = format_node_pool(pool.labels)
    pool_nodes = [node for node in nodes if pool.labels.items() <= labels_of(node).items()]
    if not pool_nodes:
        yield f"no node is in the pool {name}"
    taints = {
        f"{key}={value}:{effect}".replace("=:", ":")
        for key, value in pool.labels.items()
        for effect in ("NoSchedule", "NoExecute")
    }
    untainted = sorted(name_of(node) for node in pool_nodes if not node["taints"] & taints)
    if pool.dedicated and untainted:
        taint = f"{name.partition(',')[0]}:NoSchedule"
        yield f"other pods can land on {some(untainted, 3)}: taint the pool's nodes {taint}"
    if shared:
        effect = "so the two share it" if pool.dedicated else "so this tenant's pods are refused"
        yield f"the pool {name} is dedicated to another tenant, {effect}"


def _full_name(document: Document) -> str:
    return f"{document['metadata']['namespace']}/{name_of(document)}"


def _peer_lists(policy: Document) -> list[list[Document] | None]:
    spec = policy["spec"]
    incoming = [rule.get("from") for rule in spec.get("ingress") or ()]
    return incoming + [rule.get("to") for rule in spec.get("egress") or ()]


def _is_open(policy: Document) -> bool:
    return any(not peers or any(map(_is_anybody, peers)) for peers in _peer_lists(policy))


def _is_anybody(peer: Document) -> bool:
    every_pod = peer.get("namespaceSelector") == {} and not peer.get("podSelector")
    return every_pod or peer.get("ipBlock", {}).get("cidr") in _EVERYWHERE
