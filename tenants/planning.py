"""Deciding where a tenant's namespaces go, and what becomes of those that it leaves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from federation.kinds.cluster import Cluster
from tenants.kinds.plan import Assignment, Decisions, Slot
from tenants.kinds.report import NamespaceUsage, Observation
from tenants.kinds.tenant import MAX_SLOTS, Tenant
from tenants.shares import split

Unplaced = dict[str, Literal["NeverReached", "TooManySlots"]]


def decide(
    tenant: Tenant | None,
    previous: Decisions | None,
    clusters: Sequence[Cluster],
    reports: Mapping[str, Observation],
    sequence: int,
) -> Decisions | None:
    """The next plan, or None when a tenant that is gone has nothing left to withdraw.

    `sequence` marks the assignments that change, and must be above any that was used before.
    """
    basis = _basis(tenant) if tenant else previous
    if basis is None:
        return None
    wanted, unplaced = _wanted(tenant, previous, clusters)
    same_spec = previous is not None and previous.tenant == basis.tenant
    # An order to delete dies with the tenant that gave it.
    giver = tenant if tenant and previous and previous.tenant_uid == basis.tenant_uid else None

    assignments = {}
    for cluster in sorted(clusters, key=lambda each: each.name):
        before = previous.assignment(cluster) if previous else None
        active = wanted.get(cluster.name, {})
        slots = dict(active)
        if before:
            answers = _answers(before, reports.get(cluster.name))
            for name in sorted(before.slots.keys() - active.keys()):
                doomed = _is_doomed(giver, cluster, name, before.slots[name])
                if slot := _withdrawn(before.slots[name], answers.get(name), doomed, tenant):
                    slots[name] = slot
        if before and before.slots == slots and (same_spec or not active):
            assignments[cluster.name] = before
        elif slots:
            uid = cluster.metadata.uid
            assignments[cluster.name] = Assignment(cluster_uid=uid, sequence=sequence, slots=slots)

    if not assignments and (tenant is None or tenant.terminating):
        return None
    return basis.but(clusters=assignments, unplaced=unplaced)


def new_orders(previous: Decisions | None, decided: Decisions | None) -> Iterator[str]:
    """Each order to delete a namespace that the new plan gives for the first time."""
    for cluster, assignment in decided.clusters.items() if decided else ():
        before = previous.clusters.get(cluster) if previous else None
        for name, slot in assignment.slots.items():
            if slot.uid and (before is None or before.slots.get(name) != slot):
                yield f"{cluster}/{name} (UID {slot.uid})"


def _basis(tenant: Tenant) -> Decisions:
    metadata = tenant.metadata
    return Decisions(
        tenant_uid=metadata.uid, tenant_generation=metadata.generation, tenant=tenant.spec
    )


def _wanted(
    tenant: Tenant | None, previous: Decisions | None, clusters: Sequence[Cluster]
) -> tuple[dict[str, dict[str, Slot]], Unplaced]:
    if tenant is None or tenant.terminating:
        return {}, {}
    spec, namespaces = tenant.spec, tenant.spec.namespace_names
    selected = [cluster for cluster in clusters if spec.selects(cluster)]
    # A Cluster that has never been identified may be a typo or a duplicate. It gets no budget.
    unplaced: Unplaced = {each.name: "NeverReached" for each in selected if not each.status.id}

    def seniority(cluster: Cluster) -> tuple[bool, str]:
        before = previous.assignment(cluster) if previous else None
        return not (before and before.namespaces("Active")), cluster.name

    candidates = [each.name for each in sorted(selected, key=seniority) if each.status.id]
    room = MAX_SLOTS // len(namespaces)
    unplaced |= dict.fromkeys(candidates[room:], "TooManySlots")
    placed = sorted(candidates[:room])

    shares = split(spec.quota, placed, namespaces) if spec.quota else {}
    slots = {
        cluster: {
            name: Slot(state="Active", share=shares.get((cluster, name), {})) for name in namespaces
        }
        for cluster in placed
    }
    return slots, unplaced


def _answers(assignment: Assignment, report: Observation | None) -> dict[str, NamespaceUsage]:
    """What the cluster says about this very assignment. An earlier report proves nothing."""
    if report is None or report.sequence != assignment.sequence:
        return {}
    return {namespace.name: namespace for namespace in report.namespaces}


def _is_doomed(tenant: Tenant | None, cluster: Cluster, namespace: str, slot: Slot) -> bool:
    """Whether a user has asked for this namespace's deletion, and has not taken that back."""
    if tenant is None or tenant.spec.deletion_policy != "Delete":
        return False
    if slot.state != "Active":
        return slot.state == "Deleting"
    removed = namespace in tenant.status.deleting_namespaces
    with_its_tenant = tenant.terminating and namespace in tenant.spec.namespace_names
    return tenant.spec.selects(cluster) and (removed or with_its_tenant)


def _withdrawn(
    slot: Slot, answer: NamespaceUsage | None, doomed: bool, tenant: Tenant | None
) -> Slot | None:
    """The next state of a slot that is no longer wanted, or None when it is finished with."""
    state: Literal["Deleting", "Retained"] = "Deleting" if doomed else "Retained"
    if slot.state != state:
        return slot.but(state=state, uid=None)
    if answer is None:
        return slot
    if answer.phase == "Absent":
        return None
    if doomed:
        return slot.but(uid=slot.uid or answer.uid)
    tenant_is_going = tenant is None or tenant.terminating
    return None if tenant_is_going and answer.phase == "Retained" else slot
