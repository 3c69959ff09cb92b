"""`tenantry render`: shows what a file would change in the member clusters, as a diff.

The hub turns each Tenant into a TenantPlan (its decisions for each cluster), and workers render
Kubernetes objects from the plan. Both steps are pure functions, so this runs them locally: once
for the hub's current state, and once with the file applied. Nothing is written.
"""

import json
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from pathlib import Path

import yaml

from federation.api.intake import Target, admitted, check_objections, matched_to_url
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.quantity import written
from federation.model.resource import Resource
from federation.runtime.cache import FixedViews
from federation.store import layout, writes
from federation.store.claims import claim_changes, holder_name
from sync.kube.client import Client
from sync.kube.drift import without_digest
from sync.kube.objects import CILIUM_POLICY, RESOURCE_QUOTA, name_of
from tenantry.client import printing
from tenantry.client.files import documents_in_all
from tenantry.client.lookup import list_all
from tenants.budget.plan.allocator import Demand, allocate
from tenants.kinds.ledger import slot_key
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.labels import RESTRICTION_NAME
from tenants.plan.intent import gather_intent
from tenants.plan.planning import next_plan
from tenants.plan.render import render, render_cilium

_MODELS: dict[str, type[Resource]] = {"TenantClass": TenantClass, "Tenant": Tenant}
"""The kinds that a file may hold, in the order in which they are applied."""


def read_files(paths: Sequence[Path]) -> list[Document]:
    return sorted(documents_in_all(paths, _MODELS), key=lambda doc: [*_MODELS].index(doc["kind"]))


async def show(client: Client, documents: Sequence[Document], style: printing.Style) -> None:
    current: list[Resource] = []
    for model in (Cluster, Tenant, TenantClass, TenantNamespace, TenantPlan):
        current += await list_all(client, model)
    changes = [*_differences(FixedViews(current), documents)]
    if style != "table":
        printing.print_data({"changes": changes}, style)
        return
    for change in changes:
        print(f"=== {change['tenant']} on {change['cluster']}", *change["diff"], sep="\n")
    if not changes:
        print("Nothing would change on any cluster.")


def _differences(current: FixedViews, documents: Sequence[Document]) -> Iterator[Document]:
    """A diff for each tenant and cluster, between now and the end of the file's rollout."""
    proposed, applied = _apply(current, documents)
    clusters = sorted(current.view(Cluster).list(), key=lambda cluster: cluster.name)
    for tenant in proposed.view(Tenant).list():
        if applied.isdisjoint([("Tenant", tenant.name), ("TenantClass", tenant.spec.class_)]):
            continue
        plan = current.view(TenantPlan).get(tenant.name)
        before = plan.spec if plan else None
        # With no rollout under way, a change goes everywhere at once: that is the end state.
        start = before.but(rollout=None) if before else None
        # The intent is all that the plan is made from, such as the Tenant and its class.
        after = next_plan(gather_intent(tenant, proposed, before), start, clusters, {}, 0, now())
        for cluster in clusters:
            if lines := list(_cluster_difference(tenant.name, cluster, before, after)):
                yield {"tenant": tenant.name, "cluster": cluster.name, "diff": lines}


def _apply(
    views: FixedViews, documents: Sequence[Document]
) -> tuple[FixedViews, set[tuple[str, str]]]:
    """The hub's state with the documents applied, and their kinds and names.

    Whatever the hub's API would refuse is refused here too.
    """
    applied = set()
    for document in documents:
        target = Target(_MODELS[document["kind"]])
        proposed = matched_to_url(target, document)
        old = views.view(target.model).get(str(proposed["metadata"]["name"]))
        new = admitted(target, old, proposed, views)
        check_objections(old, new, views)
        others = [other for other in views.resources if other is not old]
        # A claim reserves a name, such as a namespace's. `claim_changes` raises on a conflict.
        claims = ((claim, other) for other in others for claim in other.claims())
        write = writes.save(old, new)
        claim_changes([write], {layout.claim_key(claim): holder_name(by) for claim, by in claims})
        views = FixedViews([*others, write.after])
        applied.add((new.kind.name, new.name))
    return views, applied


def _cluster_difference(
    tenant: str, cluster: Cluster, before: TenantPlanSpec | None, after: TenantPlanSpec | None
) -> Iterator[str]:
    old, new = _objects(tenant, cluster, before), _objects(tenant, cluster, after)
    assignment = after.assignment(cluster) if after else None
    # A slot is one of the tenant's namespaces on this cluster.
    slots = assignment.slots if assignment else {}
    dropped = {name: slot.state for name, slot in slots.items() if slot.state != "Active"}
    for name, state in dropped.items():
        if f"Namespace {name}" in old:
            fate = "DELETED, with all in it" if state == "Deleting" else "retained, without access"
            yield f"Namespace {name} would be {fate}"
    for title in dict.fromkeys([*new, *old]):
        # The objects of a namespace that the tenant drops are covered by the line above.
        namespace = title.partition(" ")[2].partition("/")[0]
        if title in new or (new and namespace not in dropped):
            sides = (title if title in old else "(absent)", title if title in new else "(removed)")
            yield from unified_diff(old.get(title, []), new.get(title, []), *sides, lineterm="")


def _objects(tenant: str, cluster: Cluster, plan: TenantPlanSpec | None) -> dict[str, list[str]]:
    """The YAML lines of each object that a plan puts into a cluster, by `Kind namespace/name`."""
    if plan is None or not plan.is_active_on(cluster):
        return {}
    documents = []
    # A boundary is one namespace, with the restrictions and the access that the hub puts in it.
    for boundary in render(tenant, plan, cluster).values():
        documents += [boundary.namespace, *boundary.restrictions, *boundary.access]
    if plan.has_quota_on(cluster.name):
        documents += _idle_quotas(plan, cluster)
    if CILIUM_POLICY.api_version in cluster.status.apis:
        documents += filter(None, [render_cilium(tenant, plan, cluster)])
    return {_title(document): _lines(document) for document in documents}


def _idle_quotas(plan: TenantPlanSpec, cluster: Cluster) -> Iterator[Document]:
    """The ResourceQuotas while nothing runs. Demand later changes them.

    Each holds one namespace's share of the budget, the tenant's one quota over all its clusters.
    """
    clusters = filter(plan.has_quota_on, plan.clusters)
    namespaces = {name: plan.clusters[name].namespaces("Active") for name in clusters}
    slots = (slot_key(name, namespace) for name in namespaces for namespace in namespaces[name])
    demands = {slot: Demand() for slot in slots}
    shares = allocate(plan.tenant.quota, demands) if plan.tenant.quota else {}
    for namespace in namespaces[cluster.name]:
        hard = written(shares[slot_key(cluster.name, namespace)])
        metadata = {"name": RESTRICTION_NAME, "namespace": namespace}
        yield RESOURCE_QUOTA.new(metadata, spec={"hard": hard})


def _title(document: Document) -> str:
    path = filter(None, [document["metadata"].get("namespace"), name_of(document)])
    return f"{document['kind']} {'/'.join(path)}"


def _lines(document: Document) -> list[str]:
    # `without_digest` drops the digest by which a worker tells whether an object is current.
    # A round trip through JSON makes shared parts separate, so that YAML writes no anchors.
    plain = json.loads(json.dumps(without_digest(document)))
    return yaml.safe_dump(plain, sort_keys=False).splitlines()
