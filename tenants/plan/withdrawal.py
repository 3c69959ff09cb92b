"""Deciding what becomes of the slots (a namespace on a cluster) that a tenant no longer wants.

The hub's planner calls this when it makes a tenant's next TenantPlan. Such a slot becomes Retained,
which ends the tenant's access and keeps the namespace. It becomes Deleting only if a user asked for
that under `deletionPolicy: Delete`. The cluster then reports the namespace's UID, and the next plan
repeats that UID as the order to delete. So no namespace that is created later under the same name
can be deleted by mistake. No I/O.

This module also updates the DeletedTenant record, which lists the UIDs of the deleted tenants of
one name. The plan carries a copy, by which a cluster's worker tells the namespaces that they left
behind from those of a new tenant of the same name.
"""

from collections.abc import Collection, Iterator
from typing import Literal

from federation.kinds.cluster import Cluster
from tenants.kinds.deleted_tenant import DeletedTenantSpec
from tenants.kinds.plan import Slot, TenantPlanSpec
from tenants.kinds.report import NamespaceUsage, UsageReportStatus
from tenants.plan.intent import Intent

_MAX_UIDS = 100
"""How many deleted tenants of one name a DeletedTenant record remembers."""


def leftover_slots(
    intent: Intent | None,
    previous: TenantPlanSpec | None,
    cluster: Cluster,
    active: Collection[str],
    report: UsageReportStatus | None,
) -> dict[str, Slot]:
    """The cluster's slots from the last plan that are not in `active`, in their next state."""
    before = previous.assignment(cluster) if previous else None
    if previous is None or before is None:
        return {}
    # A new tenant of the same name does not inherit the old one's orders to delete.
    same_tenant = intent if intent and intent.tenant.metadata.uid == previous.tenant_uid else None
    tenant_gone = intent is None or intent.tenant.terminating
    # An earlier report proves nothing about this assignment.
    current = report.namespaces if report and report.sequence == before.sequence else ()
    answers = {namespace.name: namespace for namespace in current}

    slots = {}
    for name in sorted(before.slots.keys() - set(active)):
        old = before.slots[name]
        delete = same_tenant is not None and _is_to_be_deleted(same_tenant, cluster, name, old)
        if slot := _next_slot(old, answers.get(name), delete=delete, tenant_gone=tenant_gone):
            slots[name] = slot
    return slots


def deletions(
    intent: Intent | None, previous: TenantPlanSpec | None, known: DeletedTenantSpec | None
) -> DeletedTenantSpec | None:
    """The stored record `known`, with the last plan's tenant added if that has been deleted."""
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
    """Copy the record into the plan. A deleted tenant's own members are not stored twice."""
    is_deleted = record is not None and plan.tenant_uid in record.uids
    record = record and record.but(labels={}, namespace_labels={})
    return plan.but(deleted=record.but(members=[]) if record and is_deleted else record)


def new_orders(old: TenantPlanSpec | None, new: TenantPlanSpec | None) -> Iterator[str]:
    """Each order to delete a namespace that the new plan gives for the first time."""
    for name, before, slot in _slot_changes(old, new):
        if slot.uid and slot != before:
            yield f"{name} (UID {slot.uid})"


def new_withdrawals(old: TenantPlanSpec | None, new: TenantPlanSpec | None) -> Iterator[str]:
    """Each `cluster/namespace` that was Active in the old plan, and is not in the new one."""
    for name, before, slot in _slot_changes(old, new):
        if before.state == "Active" and slot.state != "Active":
            yield name


def _slot_changes(
    old: TenantPlanSpec | None, new: TenantPlanSpec | None
) -> Iterator[tuple[str, Slot, Slot]]:
    """Each `cluster/namespace` that both plans have, with its old and its new slot."""
    if old and new:
        for cluster in sorted(old.clusters.keys() & new.clusters.keys()):
            before, after = old.clusters[cluster].slots, new.clusters[cluster].slots
            for name in sorted(before.keys() & after.keys()):
                yield f"{cluster}/{name}", before[name], after[name]


def _is_to_be_deleted(intent: Intent, cluster: Cluster, namespace: str, slot: Slot) -> bool:
    """Whether a user has asked for this namespace's deletion, and has not taken that back."""
    tenant = intent.tenant
    if intent.spec.deletion_policy != "Delete":
        return False
    if slot.state != "Active":
        return slot.state == "Deleting"
    removed = namespace in tenant.status.deleting_namespaces or namespace in intent.removed
    with_its_tenant = tenant.terminating and namespace in intent.namespaces
    return intent.spec.selects(cluster) and (removed or with_its_tenant)


def _next_slot(
    slot: Slot, answer: NamespaceUsage | None, *, delete: bool, tenant_gone: bool
) -> Slot | None:
    """The next state of a slot that is no longer wanted, or None when it is finished with."""
    state: Literal["Deleting", "Retained"] = "Deleting" if delete else "Retained"
    if slot.state != state:
        return slot.but(state=state, uid=None)
    if answer is None:
        return slot
    if answer.phase == "Absent":
        return None
    if delete:
        return slot.but(uid=slot.uid or answer.uid)
    return None if tenant_gone and answer.phase == "Retained" else slot
