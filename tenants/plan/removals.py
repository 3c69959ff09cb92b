"""Noticing when one change would take many tenants off a cluster. No I/O.

A mistaken cluster label or TenantClass could end the access of many tenants at once. So the hub
holds such a removal back: the tenants stay on the cluster until an admin confirms it.
"""

from typing import NamedTuple

from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.model.resource import Views
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from tenants.plan.intent import own_choice

_MASS_REMOVAL = 10
"""The removal of this many tenants or more needs confirmation."""
_MASS_REMOVAL_IF_MAJORITY = 5
"""The lower threshold for when they are more than half of the cluster's tenants."""


class Departures(NamedTuple):
    tenants: list[str]
    are_held: bool
    """There are many of them, and no admin has confirmed their removal yet."""


def departures(cluster: Cluster, views: Views) -> Departures:
    """The tenants that would lose the cluster although their own spec has not changed.

    That happens when the cluster is relabelled, or when their class selects other clusters.
    """
    leaving, present = [], 0
    for plan in views.view(TenantPlan).list() if not cluster.terminating else ():
        tenant = views.view(Tenant).get(plan.name)
        if tenant is None or tenant.terminating or not plan.spec.is_active_on(cluster):
            continue
        present += 1
        choice = tenant.cluster_choice(views)
        if choice and not choice.matches(cluster) and plan.spec.own_choice == own_choice(tenant):
            leaving.append(plan.name)
    threshold = _MASS_REMOVAL_IF_MAJORITY if 2 * len(leaving) > present else _MASS_REMOVAL
    confirmed = cluster.metadata.annotations.get(CONFIRM_ANNOTATION) == "true"
    return Departures(sorted(leaving), len(leaving) >= threshold and not confirmed)
