"""Leftovers: the namespaces of a member that carry a tenant's label, and are not in use by it.

One may have been retained (kept, without access) when the tenant left, or be from a tenant that is
deleted or unknown to the hub, or merely have had the label copied onto it. The member's worker
closes those of a deleted tenant: its access is withdrawn, and they get a label that keeps them out
of every tenant's NetworkPolicy. All are listed in the Cluster's `status.leftBehind`, which
`tenantry doctor` shows.
"""

import heapq
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from federation.kinds.cluster import LeftBehind
from federation.model.base import Document
from sync.kube.objects import NAMESPACE, is_terminating, labels_of, name_of
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.labels import BOUNDARY, LEFT_BEHIND, TENANT
from tenants.member.context import SyncContext
from tenants.member.offboarding.access import TeamAccess
from tenants.member.offboarding.rights import is_temporary
from tenants.member.steps import Steps
from tenants.plan.ownership import UNKNOWN_UID, owner_uid, was_set_up_by_a_hub
from tenants.plan.subjects import SUSPENDED, Team, account_namespaces, identity_of, subjects_of

_MAX_LISTED = 200
_MAX_BINDINGS_NAMED = 3

_Reason = Literal["Retained", "TenantDeleted", "UnknownTenant", "StrayLabel"]
_NOT_OWNED = ("StrayLabel", "TenantDeleted")


def former_team(context: SyncContext, namespace: Document) -> Team:
    """The members and service accounts of the tenant that a namespace records as its owner."""
    tenant, uid = labels_of(namespace).get(TENANT, ""), owner_uid(namespace)
    labelled = filter(was_set_up_by_a_hub, (namespace, *context.namespaces.labelled(tenant)))
    names = {name_of(live) for live in labelled if owner_uid(live) == uid}
    plan, record = context.plans.get(tenant), context.deleted.get(tenant)
    if plan and plan.spec.tenant_uid == uid:
        members = plan.spec.tenant.members
    else:
        deleted = (plan.spec.deleted if plan else None) or (record.spec if record else None)
        members = deleted.members if deleted else []
    return Team(tenant, uid or UNKNOWN_UID, names, context.identities(members))


async def close_leftovers(
    context: SyncContext, steps: Steps, namespaces: Iterable[Document]
) -> bool:
    """Withdraw and label what deleted tenants of one name have left. True when that is complete."""
    by_owner: dict[str | None, list[Document]] = {}
    copies = []
    for live in namespaces:
        if was_set_up_by_a_hub(live):
            by_owner.setdefault(owner_uid(live), []).append(live)
        elif BOUNDARY in labels_of(live) and LEFT_BEHIND not in labels_of(live):
            copies.append(live)

    # Somebody copied a tenant's labels. The hub only stops such a copy from being a network peer.
    patch = {"metadata": {"labels": {LEFT_BEHIND: UNKNOWN_UID}}}
    labelling = (context.applier.patch(NAMESPACE, copy, patch) for copy in copies)
    results = [await steps.attempt(*labelling)]
    for owned in by_owner.values():
        access = TeamAccess(context, steps, former_team(context, owned[0]))
        names = set(map(name_of, owned))
        results.append(await access.withdraw(names) and await access.leave_behind(names))
    return all(results)


async def close_deleted(context: SyncContext, steps: Steps, record: DeletedTenant) -> None:
    """Close the namespaces of a deleted tenant whose name has no TenantPlan any more.

    A namespace is left alone if it names an owner UID that `record` does not list.
    """
    context.namespaces.require_synced()
    labelled, owners = context.namespaces.labelled(record.name), (None, *record.spec.uids)
    await close_leftovers(context, steps, [live for live in labelled if owner_uid(live) in owners])


class Leftovers:
    """The list in the Cluster's status, kept up to date one tenant at a time."""

    def __init__(self, context: SyncContext) -> None:
        self._context = context
        self._by_tenant: dict[str, list[LeftBehind]] = {}

    def refresh(self, tenant: str, active: Iterable[str]) -> bool:
        """Returns whether the tenant's part of the list has changed."""
        before, in_use = self._by_tenant.pop(tenant, []), set(active)
        found = []
        for live in sorted(self._context.namespaces.labelled(tenant), key=name_of):
            name, reason = name_of(live), self._reason(live)
            if reason and not (reason == "Retained" and name in in_use):
                entry = LeftBehind(namespace=name, tenant=tenant, reason=reason)
                granting = [] if reason == "StrayLabel" else self._bindings_still_granting(name)
                found.append(entry.but(still_granting=granting))
        if found:
            self._by_tenant[tenant] = found
        return found != before

    def not_owned(self, tenant: str) -> list[str]:
        """The namespaces that carry this tenant's label, and are not its own."""
        labelled = self._context.namespaces.labelled(tenant)
        return [name_of(live) for live in labelled if self._reason(live) in _NOT_OWNED]

    def cluster_status(self) -> Mapping[str, Any]:
        def urgency(entry: LeftBehind) -> tuple[bool, int]:
            """What needs an admin comes first, and then what was changed last."""
            live = self._context.namespaces.get(entry.namespace)
            is_routine = entry.reason in ("Retained", "TenantDeleted") and not entry.still_granting
            return is_routine, -int(live["metadata"]["resourceVersion"]) if live else 0

        found = [entry for entries in self._by_tenant.values() for entry in entries]
        listed = heapq.nsmallest(_MAX_LISTED, found, key=urgency)
        listed.sort(key=lambda entry: entry.namespace)
        return {"left_behind": listed, "left_behind_count": len(found)}

    def _reason(self, namespace: Document) -> _Reason | None:
        labels = labels_of(namespace)
        plan = self._context.plans.get(labels[TENANT])
        if is_terminating(namespace):
            return None
        if not was_set_up_by_a_hub(namespace):
            # Other tools use this label too, with values that mean nothing to the hub.
            return "StrayLabel" if plan or BOUNDARY in labels else None
        if LEFT_BEHIND in labels:
            return "TenantDeleted"
        return "Retained" if plan else "UnknownTenant"

    def _bindings_still_granting(self, namespace: str) -> list[str]:
        """The bindings that still let somebody in, or give the namespace's accounts rights."""
        context, found = self._context, []
        for binding in context.all_bindings.list(namespace):
            identities = {identity_of(subject, namespace) for subject in subjects_of(binding)}
            names = [name for _, name in identities - context.exempt_identities]
            if not (is_temporary(binding) or all(name.startswith(SUSPENDED) for name in names)):
                found.append(f"RoleBinding {name_of(binding)}")
        for binding in context.cluster_bindings:
            if namespace in account_namespaces(binding):
                found.append(f"ClusterRoleBinding {name_of(binding)}")
        return sorted(found)[:_MAX_BINDINGS_NAMED]
