"""`POST /explain`: what each cluster can do for a workload, whether or not it has been applied."""

from typing import cast

from federation.api.endpoints import Call, Endpoint
from federation.api.intake import Target, addressed, admitted, check_objections
from federation.errors import BadRequest, Forbidden, Unavailable, quoted
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import Views
from federation.store import writes
from workloads.hub.cache import SchedulerCache, Unsettled
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadPlan
from workloads.plan.choice import offers_for
from workloads.plan.decision import basis, decide, ordered
from workloads.plan.offers import Offer
from workloads.plan.preparation import size_variants

PATH = "/explain"


def explain_endpoint(views: Views) -> Endpoint:
    async def answer(call: Call) -> Document:
        tenant = lookup(call.body, ("metadata", "namespace"))
        if not (tenant and isinstance(tenant, str)):
            raise BadRequest("metadata.namespace: is required, and names the tenant")
        if not call.scope.covers(tenant):
            raise Forbidden(f"you may not see the workloads of {quoted(tenant)}")
        try:
            workload = await _as_stored(call.body, tenant, views)
            return await _explanation(workload, views, whole_fleet=call.scope.everywhere)
        except Unsettled:
            raise Unavailable("the tenant's budget is being changed; try again") from None

    return Endpoint(PATH, answer, needs=("list", Workload.kind.plural), method="POST")


async def _as_stored(body: Document, tenant: str, views: Views) -> Workload:
    target = Target(Workload, tenant)
    proposed = addressed(target, body)
    old = views.view(Workload).get(str(proposed["metadata"]["name"]), tenant)
    new = admitted(target, old, proposed, views)
    await pause_if_due()
    check_objections(old, new, views)
    await pause_if_due()
    return cast(Workload, writes.save(old, new).after)


async def _explanation(workload: Workload, views: Views, *, whole_fleet: bool) -> Document:
    board, plan = (
        SchedulerCache(views),
        views.view(WorkloadPlan).get(workload.name, workload.tenant),
    )
    for other in views.view(WorkloadPlan).list():
        await pause_if_due()
        board.take_in(other)
    previous = plan.spec if plan else None
    scene = board.scene((workload.tenant, workload.name), workload.target_namespace, previous)
    for _ in size_variants(workload, previous, scene):
        await pause_if_due()
    decided = decide(workload, previous, scene, 0)
    order, schedule = ordered(workload, basis(workload, previous))
    found = offers_for(order, schedule, scene)
    if whole_fleet:
        found += [
            Offer(it, 0, "the tenant is not on it") for it in scene.sites if it not in scene.terms
        ]
    return {
        "workload": workload.name,
        "problem": decided.problem or decided.note,
        "clusters": [
            {
                "cluster": each.cluster,
                "replicas": decided.wanted.get(each.cluster, 0),
                "refusedBy": each.limit if each.score is None else None,
                "score": None if each.score is None else round(each.score),
                "room": None if each.score is None else each.most,
                "limitedBy": None if each.score is None else each.limit,
            }
            for each in sorted(
                found, key=lambda it: (it.score is None, it.tier, -(it.score or 0), it.cluster)
            )
        ],
    }
