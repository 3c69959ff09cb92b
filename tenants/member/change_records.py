"""Turning the writes that a member worker has made into metrics, Events and audit records.

Every write is counted, and every deletion is audited. A write that undoes somebody else's change
is a drift repair, which also gets a warning Event.
"""

from collections.abc import Sequence

from prometheus_client import Counter

from federation.errors import some
from federation.model.quantity import Amounts, listed
from federation.model.resource import Resource
from sync.kube.applier import Change
from sync.runtime.member import Member
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant

_WRITES = Counter("tenantry_member_writes", "Writes to members.", ["cluster", "kind", "action"])
_DRIFT = Counter("tenantry_drift_repairs", "Objects put back as wanted.", ["cluster", "kind"])
_TAMPERED = Counter("tenantry_quota_tamperings", "Quotas changed by others.", ["tenant", "cluster"])


def record_tenant_changes(
    member: Member, plan: TenantPlan, changes: list[Change], was_synced: bool
) -> None:
    """If the tenant was already in sync, whatever had to be created or deleted had drifted."""
    if changes:
        repairs = [change for change in changes if was_synced and change.action != "updated"]
        record_changes(member, _tenant(member, plan), changes, repairs)


def record_workload_changes(member: Member, workload: Resource, changes: list[Change]) -> None:
    repairs = [change for change in changes if change.action == "restored"]
    record_changes(member, workload, changes, repairs)


def record_changes(
    member: Member, owner: Resource, changes: list[Change], repairs: Sequence[Change] = ()
) -> None:
    cluster = member.cluster.name
    for change in changes:
        _WRITES.labels(cluster, change.kind, change.action).inc()
    if deleted := [str(change) for change in changes if change.action == "deleted"]:
        member.hub.audit(owner, "delete-in-member", f"{cluster}: {some(deleted, 12)}")

    done = []
    for change in repairs:
        _DRIFT.labels(cluster, change.kind).inc()
        done.append(f"{'removed' if change.action == 'deleted' else 'restored'} {change}")
    if done:
        member.hub.notify(owner, "DriftRepaired", f"{cluster}: {some(done)}", warning=True)


def record_tampering(
    member: Member, plan: TenantPlan, namespace: str, found: Amounts | None
) -> None:
    what = "deleted" if found is None else f"changed to {listed(found) or 'nothing'}"
    _TAMPERED.labels(plan.name, member.cluster.name).inc()
    detail = f"{member.cluster.name}: the quota of {namespace} was {what}, and is being put back"
    member.hub.audit(_tenant(member, plan), "quota-tampered", detail)


def _tenant(member: Member, plan: TenantPlan) -> Tenant:
    """The object to attach records to. A Tenant that was deleted by force needs a stand-in."""
    gone = Tenant(metadata=plan.metadata.but(uid=plan.spec.tenant_uid, generation=0))
    return member.hub.view(Tenant).get(plan.name) or gone
