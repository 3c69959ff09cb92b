"""What a file would change in the members, worked out with the hub's own pure decisions."""

import difflib
import json
from collections.abc import Iterator, Sequence

import yaml

from federation.api.intake import Target, addressed, admitted, check_objections
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.quantity import written
from federation.model.resource import Resource
from federation.runtime.cache import FixedViews
from federation.store import layout, writes
from federation.store.claims import claim_changes, holder_name
from sync.kube.client import Client
from sync.kube.drift import unstamped
from sync.kube.objects import CILIUM_POLICY, RESOURCE_QUOTA, name_of
from tenants.budget.plan.allocator import Demand, allocate
from tenants.kinds.ledger import place
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.labels import FENCE_NAME
from tenants.plan.intent import gather
from tenants.plan.planning import decide
from tenants.plan.render import render, render_cilium

PREVIEWED: dict[str, type[Resource]] = {"TenantClass": TenantClass, "Tenant": Tenant}


async def read_hub(client: Client) -> FixedViews:
    found: list[Resource] = [
        *map(Cluster.from_document, (await client.list(Cluster.kind.path()))[0])
    ]
    for model in (Tenant, TenantClass, TenantNamespace, TenantPlan):
        found += map(model.from_document, (await client.list(model.kind.path()))[0])
    return FixedViews(found)


def differences(current: FixedViews, documents: Sequence[Document]) -> Iterator[Document]:
    """Between what the plans say now, and what they would say once the file is rolled out."""
    proposed, names = _with(current, documents)
    clusters = sorted(current.view(Cluster).list(), key=lambda each: each.name)
    for tenant in proposed.view(Tenant).list():
        if ("Tenant", tenant.name) not in names and (
            "TenantClass",
            tenant.spec.class_,
        ) not in names:
            continue
        plan = current.view(TenantPlan).get(tenant.name)
        before = plan.spec if plan else None
        # With no rollout under way, a change goes everywhere at once: that is the end state.
        start = before.but(rollout=None) if before else None
        after = decide(gather(tenant, proposed, before), start, clusters, {}, 0, now())
        for cluster in clusters:
            if lines := list(_cluster_difference(tenant.name, cluster, before, after)):
                yield {"tenant": tenant.name, "cluster": cluster.name, "diff": lines}


def _with(
    views: FixedViews, documents: Sequence[Document]
) -> tuple[FixedViews, set[tuple[str, str]]]:
    """The hub as it would be. Whatever its API would refuse is refused here."""
    names = set()
    for document in sorted(documents, key=lambda each: list(PREVIEWED).index(each["kind"])):
        target = Target(PREVIEWED[document["kind"]])
        proposed = addressed(target, document)
        old = views.view(target.model).get(str(proposed["metadata"]["name"]))
        new = admitted(target, old, proposed, views)
        check_objections(old, new, views)
        others = [each for each in views.resources if each is not old]
        held = {
            layout.claim_key(claim): holder_name(each) for each in others for claim in each.claims()
        }
        write = writes.save(old, new)
        claim_changes([write], held)
        views = FixedViews([*others, write.after])
        names.add((new.kind.name, new.name))
    return views, names


def _cluster_difference(
    tenant: str, cluster: Cluster, before: TenantPlanSpec | None, after: TenantPlanSpec | None
) -> Iterator[str]:
    old, new = _objects(tenant, cluster, before), _objects(tenant, cluster, after)
    assignment = after.assignment(cluster) if after else None
    left = (
        {name: slot for name, slot in assignment.slots.items() if slot.state != "Active"}
        if assignment
        else {}
    )
    for name, slot in left.items():
        if f"Namespace {name}" in old:
            fate = (
                "DELETED, with all in it"
                if slot.state == "Deleting"
                else "retained, without access"
            )
            yield f"Namespace {name} would be {fate}"
    for title in dict.fromkeys([*new, *old]):
        if title in new or (title.partition(" ")[2].partition("/")[0] not in left and new):
            sides = (title if title in old else "(absent)", title if title in new else "(removed)")
            yield from difflib.unified_diff(
                old.get(title, []), new.get(title, []), *sides, lineterm=""
            )


def _objects(tenant: str, cluster: Cluster, plan: TenantPlanSpec | None) -> dict[str, list[str]]:
    if plan is None or not plan.is_home(cluster):
        return {}
    boundaries = render(tenant, plan, cluster).values()
    documents = [each for it in boundaries for each in (it.namespace, *it.fences, *it.access)]
    if plan.has_quota_on(cluster.name):
        documents += _quotas_at_rest(plan, cluster)
    if CILIUM_POLICY.api_version in cluster.status.apis:
        documents += filter(None, [render_cilium(tenant, plan, cluster)])
    return {_title(document): _lines(document) for document in documents}


def _quotas_at_rest(plan: TenantPlanSpec, cluster: Cluster) -> Iterator[Document]:
    """The shares as they are while nothing runs. Demand moves them from there."""
    homes = {
        name: it.namespaces("Active")
        for name, it in plan.clusters.items()
        if plan.has_quota_on(name)
    }
    slots = {place(name, namespace): Demand() for name in homes for namespace in homes[name]}
    shares = allocate(plan.tenant.quota, slots) if plan.tenant.quota else {}
    for namespace in homes[cluster.name]:
        hard = written(shares[place(cluster.name, namespace)])
        yield RESOURCE_QUOTA.new({"name": FENCE_NAME, "namespace": namespace}, spec={"hard": hard})


def _title(document: Document) -> str:
    place = filter(None, [document["metadata"].get("namespace"), name_of(document)])
    return f"{document['kind']} {'/'.join(place)}"


def _lines(document: Document) -> list[str]:
    # Through JSON, so that shared parts are written out and not as YAML anchors.
    plain = json.loads(json.dumps(unstamped(document)))
    return yaml.safe_dump(plain, sort_keys=False).splitlines()
