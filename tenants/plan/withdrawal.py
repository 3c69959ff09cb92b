"""Deciding what becomes of the slots that a tenant no longer wants."""

from collections.abc import Collection, Iterator
from typing import Literal

from federation.kinds.cluster import Cluster
from tenants.kinds.deleted_tenant import DeletedTenantSpec
from tenants.kinds.plan import Slot, TenantPlanSpec
from tenants.kinds.report import NamespaceUsage, UsageReportStatus
from tenants.plan.intent import Intent

_MAX_UIDS = 100


def leftover_slots(
    intent: Intent | None,
    previous: TenantPlanSpec | None,
    cluster: Cluster,
    active: Collection[str],
    report: UsageReportStatus | None,
) -> dict[str, Slot]:
    before = previous.assignment(cluster) if previous else None
    if previous is None or before is None:
        return {}
    # An order to delete dies with the tenant that gave it.
    giver = intent if intent and intent.tenant.metadata.uid == previous.tenant_uid else None
    going = intent is None or intent.tenant.terminating
    # An earlier report proves nothing about this assignment.
    current = report.namespaces if report and report.sequence == before.sequence else ()
    answers = {namespace.name: namespace for namespace in current}

    slots = {}
    for name in sorted(before.slots.keys() - set(active)):
        doomed = giver is not None and _is_doomed(giver, cluster, name, before.slots[name])
        if slot := _withdrawn(before.slots[name], answers.get(name), doomed=doomed, going=going):
            slots[name] = slot
    return slots


def deletions(
    intent: Intent | None, previous: TenantPlanSpec | None, known: DeletedTenantSpec | None
) -> DeletedTenantSpec | None:
    """The record of a name, with the last plan's tenant in it if that has been deleted."""
    alive = intent.tenant.metadata.uid if intent and not intent.tenant.terminating else None
    uids = known.uids if known else []
    if previous is None or previous.tenant_uid == alive or previous.tenant_uid in uids:
        return known
    uids = [*uids, previous.tenant_uid][-_MAX_UIDS:]
    record = DeletedTenantSpec(uids=uids, members=previous.tenant.members)
    if intent is None or intent.tenant.metadata.uid != previous.tenant_uid:
        return record
    tenant = intent.tenant
    return record.but(labels=tenant.metadata.labels, namespace_labels=tenant.spec.namespace_labels)


def with_deletions(plan: TenantPlanSpec, record: DeletedTenantSpec | None) -> TenantPlanSpec:
    """A deleted tenant's members are in its plan already, which may have no room for a copy."""
    is_deleted = record is not None and plan.tenant_uid in record.uids
    record = record and record.but(labels={}, namespace_labels={})
    return plan.but(deleted=record.but(members=[]) if record and is_deleted else record)


def new_orders(previous: TenantPlanSpec | None, decided: TenantPlanSpec | None) -> Iterator[str]:
    """Each order to delete a namespace that the new plan gives for the first time."""
    for place, before, slot in _steps(previous, decided):
        if slot.uid and slot != before:
            yield f"{place} (UID {slot.uid})"


def new_withdrawals(
    previous: TenantPlanSpec | None, decided: TenantPlanSpec | None
) -> Iterator[str]:
    for place, before, slot in _steps(previous, decided):
        if before.state == "Active" and slot.state != "Active":
            yield place


def _steps(
    previous: TenantPlanSpec | None, decided: TenantPlanSpec | None
) -> Iterator[tuple[str, Slot, Slot]]:
    if previous and decided:
        for cluster in sorted(previous.clusters.keys() & decided.clusters.keys()):
            before, after = previous.clusters[cluster].slots, decided.clusters[cluster].slots
            for name in sorted(before.keys() & after.keys()):
                yield f"{cluster}/{name}", before[name], after[name]


def _is_doomed(intent: Intent, cluster: Cluster, namespace: str, slot: Slot) -> bool:
    """Whether a user has asked for this namespace's deletion, and has not taken that back."""
    tenant = intent.tenant
    if intent.spec.deletion_policy != "Delete":
        return False
    if slot.state != "Active":
        return slot.state == "Deleting"
    removed = namespace in tenant.status.deleting_namespaces or namespace in intent.given_up
    with_its_tenant = tenant.terminating and namespace in intent.namespaces
    return intent.spec.selects(cluster) and (removed or with_its_tenant)


def _withdrawn(
    slot: Slot, answer: NamespaceUsage | None, *, doomed: bool, going: bool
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
    return None if going and answer.phase == "Retained" else slot
