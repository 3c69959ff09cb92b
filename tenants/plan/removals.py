"""Noticing when one change would take many tenants off a cluster."""

from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.model.resource import Views
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from tenants.plan.intent import own_choice

_MANY = 10
_MANY_IF_MOST = 5


def departures(cluster: Cluster, views: Views) -> tuple[list[str], bool]:
    """The tenants that would lose the cluster through no edit of their own, and whether they wait.

    That happens when the cluster is relabelled, or when their class selects differently.
    """
    leaving, present = [], 0
    for plan in views.view(TenantPlan).list() if not cluster.terminating else ():
        tenant = views.view(Tenant).get(plan.name)
        if tenant is None or tenant.terminating or not plan.spec.is_home(cluster):
            continue
        present += 1
        choice = tenant.cluster_choice(views)
        if choice and not choice.matches(cluster) and plan.spec.own_choice == own_choice(tenant):
            leaving.append(plan.name)
    many = len(leaving) >= _MANY or (len(leaving) >= _MANY_IF_MOST and 2 * len(leaving) > present)
    confirmed = cluster.metadata.annotations.get(CONFIRM_ANNOTATION) == "true"
    return sorted(leaving), many and not confirmed
