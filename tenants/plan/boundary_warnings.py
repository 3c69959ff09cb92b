"""What in a member weakens a tenant's boundary without being ours to change. No I/O."""

from collections.abc import Collection, Iterable, Iterator

from federation.errors import some
from federation.kinds.cluster import Exempt
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, parse_amounts
from sync.kube.objects import labels_of, metadata_only, name_of
from tenants.guards.settings import pool_text
from tenants.kinds.isolation import NodePoolChoice
from tenants.labels import BOUNDARY, TENANT
from tenants.plan.network import selected_tenant, tenant_selector
from tenants.plan.subjects import SUSPENDED

EXHAUSTED = "has no room for more"

_EVERYWHERE = ("0.0.0.0/0", "::/0")


def trimmed_quota(quota: Document) -> Document:
    """Of its figures, only which resources are used up."""
    hard, used = (parse_amounts(lookup(quota, ("status", it))) for it in ("hard", "used"))
    spent = [name for name, most in sorted(hard.items()) if ZERO < most <= used.get(name, ZERO)]
    return metadata_only(quota) | {"spent": spent}


def foreign_objects(quotas: Iterable[Document], policies: Iterable[Document]) -> list[str]:
    found = [
        f"ResourceQuota {_place(each)} is not the hub's, and "
        + (f"{EXHAUSTED} {some(each['spent'])}" if each["spent"] else "also limits the tenant")
        for each in quotas
    ]
    found += [
        f"NetworkPolicy {_place(each)} allows traffic with anybody"
        for each in policies
        if _is_open(each)
    ]
    return sorted(found)


def foreign_subjects(
    bindings: Iterable[Document], own: Collection[str], exempt: Exempt
) -> list[str]:
    """Access that was there before an adoption, or that an admin gave, outlives spec.members."""

    def is_expected(subject: Document) -> bool:
        if subject["kind"] == "Group":
            return subject["name"] in exempt.groups
        if subject["kind"] == "User":
            return subject["name"] in exempt.users or subject["name"].startswith(SUSPENDED)
        account = f"system:serviceaccount:{subject.get('namespace')}:{subject['name']}"
        return (
            not subject.get("namespace") or subject["namespace"] in own or account in exempt.users
        )

    found = []
    for binding in (each for each in bindings if BOUNDARY not in labels_of(each)):
        if names := [it["name"] for it in binding.get("subjects") or () if not is_expected(it)]:
            found.append(
                f"RoleBinding {_place(binding)} is not the hub's, and lets in {some(names)}"
            )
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
        own = (it["namespaceSelector"] for it in peers if selected_tenant(it) == tenant)
        if any(selector != tenant_selector(tenant) for selector in own):
            yield (
                f"NetworkPolicy {_place(policy)} is not the hub's, and selects every namespace "
                f"with {label}; drop that rule, since the tenant's namespaces are open already"
            )


def pool_warnings(
    pool: NodePoolChoice, nodes: Iterable[Document], *, shared: bool
) -> Iterator[str]:
    name = pool_text(pool.labels)
    members = [node for node in nodes if pool.labels.items() <= labels_of(node).items()]
    if not members:
        yield f"no node is in the pool {name}"
    taints = {
        f"{key}={value}:{effect}".replace("=:", ":")
        for key, value in pool.labels.items()
        for effect in ("NoSchedule", "NoExecute")
    }
    if pool.dedicated and (
        open_ := sorted(name_of(n) for n in members if not n["taints"] & taints)
    ):
        taint = name.partition(",")[0]
        yield f"other pods can land on {some(open_, 3)}: taint the pool's nodes {taint}:NoSchedule"
    if shared:
        effect = "so the two share it" if pool.dedicated else "so this tenant's pods are refused"
        yield f"the pool {name} is dedicated to another tenant, {effect}"


def _place(document: Document) -> str:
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
