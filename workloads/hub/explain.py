"""`POST /explain`: where the scheduler would place a Workload, and what each cluster can do for it.

The hub's API serves it. It runs the scheduler's own decision on a private cache, and stores
nothing, so it also answers for a Workload that has not been applied. An `Offer` is one cluster's
result: its score and how many replicas fit, or why it is ruled out.
"""

from typing import cast

from federation.api.endpoints import Call, Endpoint
from federation.api.intake import Target, admitted, check_objections, matched_to_url
from federation.errors import BadRequest, Forbidden, Unavailable, quoted
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import Views
from federation.store import writes
from workloads.hub.cache import LedgerBehind, SchedulerCache
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadPlan
from workloads.plan.choice import offers_for
from workloads.plan.decision import current_request, decide, size_variants, starting_plan
from workloads.plan.offers import TENANT_ABSENT, Offer

PATH = "/explain"


def explain_endpoint(views: Views) -> Endpoint:
    async def answer(call: Call) -> Document:
        tenant = lookup(call.body, ("metadata", "namespace"))
        if not (tenant and isinstance(tenant, str)):
            raise BadRequest("metadata.namespace: is required, and names the tenant")
        if not call.scope.covers(tenant):
            raise Forbidden(f"you may not see the workloads of {quoted(tenant)}")
        try:
            workload = await _dry_run_apply(call.body, tenant, views)
            return await _explanation(workload, views, whole_fleet=call.scope.everywhere)
        except LedgerBehind:
            raise Unavailable("the tenant's budget is being changed; try again") from None

    return Endpoint(PATH, answer, needs=("list", Workload.kind.plural), method="POST")


async def _dry_run_apply(body: Document, tenant: str, views: Views) -> Workload:
    """Admit and validate the Workload as an apply would. The write is built but not committed."""
    target = Target(Workload, tenant)
    proposed = matched_to_url(target, body)
    old = views.view(Workload).get(str(proposed["metadata"]["name"]), tenant)
    new = admitted(target, old, proposed, views)
    await pause_if_due()
    check_objections(old, new, views)
    await pause_if_due()
    return cast(Workload, writes.save(old, new).after)


async def _explanation(workload: Workload, views: Views, *, whole_fleet: bool) -> Document:
    cache, plans = SchedulerCache(views), views.view(WorkloadPlan)
    stored = plans.get(workload.name, workload.tenant)
    for other in plans.list():
        await pause_if_due()
        cache.load(other)
    previous = stored.spec if stored else None
    snapshot = cache.snapshot((workload.tenant, workload.name), workload.target_namespace, previous)
    # Size the manifests for one cluster at a time, so that other requests can run in between.
    for _ in size_variants(workload, previous, snapshot):
        await pause_if_due()
    decided = decide(workload, previous, snapshot, 0)
    offers = offers_for(*current_request(workload, starting_plan(workload, previous)), snapshot)
    if whole_fleet:
        others = snapshot.clusters.keys() - snapshot.tenant_rules.keys()
        offers += [Offer(name, 0, TENANT_ABSENT) for name in others]
    return {
        "workload": workload.name,
        "problem": decided.problem or decided.note,
        "clusters": [
            {
                "cluster": offer.cluster,
                "replicas": decided.wanted.get(offer.cluster, 0),
                "reason": offer.limit.reason,
                "refusedBy": offer.limit.message if offer.score is None else None,
                "score": None if offer.score is None else round(offer.score),
                "room": None if offer.score is None else offer.max_replicas,
                "limitedBy": None if offer.score is None else offer.limit.message,
            }
            for offer in sorted(offers, key=_best_first)
        ],
    }


def _best_first(offer: Offer) -> tuple[bool, int, float, str]:
    return offer.score is None, offer.tier, -(offer.score or 0), offer.cluster
