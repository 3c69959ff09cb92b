"""Namespaces that carry a tenant's label and are not in use by it."""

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
from tenants.plan.subjects import SUSPENDED, Team, home_of, identity_of

_MAX_LISTED = 200
_MAX_BINDINGS_NAMED = 3

_Reason = Literal["Retained", "TenantDeleted", "UnknownTenant", "StrayLabel"]


def former_team(site: SyncContext, namespace: Document) -> Team:
    """The team that a namespace records as its owner."""
    tenant, uid = labels_of(namespace).get(TENANT, ""), owner_uid(namespace)
    names = {
        name_of(each)
        for each in (namespace, *site.informers[NAMESPACE.kind].labelled(tenant))
        if owner_uid(each) == uid and was_set_up_by_a_hub(each)
    }
    plan, record = site.plans.get(tenant), site.deleted.get(tenant)
    if plan and plan.spec.tenant_uid == uid:
        members = plan.spec.tenant.members
    else:
        deleted = (plan.spec.deleted if plan else None) or (record.spec if record else None)
        members = deleted.members if deleted else []
    return Team(tenant, uid or UNKNOWN_UID, names, site.identities(members))


async def close_leftovers(site: SyncContext, steps: Steps, namespaces: Iterable[Document]) -> bool:
    """Withdraw and label what deleted tenants of one name have left. True when that is complete."""
    by_owner: dict[str | None, list[Document]] = {}
    copies = []
    for each in namespaces:
        if was_set_up_by_a_hub(each):
            by_owner.setdefault(owner_uid(each), []).append(each)
        elif BOUNDARY in labels_of(each) and LEFT_BEHIND not in labels_of(each):
            copies.append(each)

    # Somebody copied a tenant's labels. All that the hub does there is end its being a peer.
    patch = {"metadata": {"labels": {LEFT_BEHIND: UNKNOWN_UID}}}
    results = [await steps.attempt(*(site.applier.patch(NAMESPACE, it, patch) for it in copies))]
    for owned in by_owner.values():
        access = TeamAccess(site, steps, former_team(site, owned[0]))
        names = set(map(name_of, owned))
        results.append(await access.withdraw(names) and await access.leave_behind(names))
    return all(results)


async def close_deleted(site: SyncContext, steps: Steps, record: DeletedTenant) -> None:
    """For a name that has no plan. A namespace of a tenant that is not on record is left alone."""
    namespaces = site.informers[NAMESPACE.kind]
    namespaces.require_synced()
    owners = (None, *record.spec.uids)
    left = [each for each in namespaces.labelled(record.name) if owner_uid(each) in owners]
    await close_leftovers(site, steps, left)


class Leftovers:
    """The list in the Cluster's status, kept up to date one tenant at a time."""

    def __init__(self, site: SyncContext) -> None:
        self._site = site
        self._namespaces = site.informers[NAMESPACE.kind]
        self._by_tenant: dict[str, list[LeftBehind]] = {}

    def refresh(self, tenant: str, active: Iterable[str]) -> bool:
        """Returns whether the tenant's part of the list has changed."""
        before, in_use = self._by_tenant.pop(tenant, []), set(active)
        labelled = sorted(self._namespaces.labelled(tenant), key=name_of)
        found = [
            LeftBehind(
                namespace=name_of(each),
                tenant=tenant,
                reason=reason,
                still_granting=[] if reason == "StrayLabel" else self._granting(name_of(each)),
            )
            for each in labelled
            if (reason := self._reason(each))
            and not (reason == "Retained" and name_of(each) in in_use)
        ]
        if found:
            self._by_tenant[tenant] = found
        return found != before

    def not_owned(self, tenant: str) -> list[str]:
        """The namespaces that carry this tenant's label, and are not its own."""
        labelled = self._namespaces.labelled(tenant)
        return [
            name_of(it) for it in labelled if self._reason(it) in ("StrayLabel", "TenantDeleted")
        ]

    def cluster_status(self) -> Mapping[str, Any]:
        def urgency(entry: LeftBehind) -> tuple[bool, int]:
            """What needs an admin comes first, and then what was changed last."""
            live = self._namespaces.get(entry.namespace)
            is_routine = entry.reason in ("Retained", "TenantDeleted") and not entry.still_granting
            return is_routine, -int(live["metadata"]["resourceVersion"]) if live else 0

        found = [entry for entries in self._by_tenant.values() for entry in entries]
        listed = heapq.nsmallest(_MAX_LISTED, found, key=urgency)
        listed.sort(key=lambda entry: entry.namespace)
        return {"left_behind": listed, "left_behind_count": len(found)}

    def _reason(self, namespace: Document) -> _Reason | None:
        labels = labels_of(namespace)
        plan = self._site.plans.get(labels[TENANT])
        if is_terminating(namespace):
            return None
        if not was_set_up_by_a_hub(namespace):
            # Other tools use this label too, with values that mean nothing to the hub.
            return "StrayLabel" if plan or BOUNDARY in labels else None
        if LEFT_BEHIND in labels:
            return "TenantDeleted"
        return "Retained" if plan else "UnknownTenant"

    def _granting(self, namespace: str) -> list[str]:
        site, found = self._site, []
        for binding in site.all_bindings.list(namespace):
            identities = {identity_of(it, namespace) for it in binding.get("subjects") or ()}
            names = [name for _, name in identities - site.exempt_identities]
            if not (is_temporary(binding) or all(name.startswith(SUSPENDED) for name in names)):
                found.append(f"RoleBinding {name_of(binding)}")
        for binding in site.cluster_bindings:
            if namespace in account_homes(binding):
                found.append(f"ClusterRoleBinding {name_of(binding)}")
        return sorted(found)[:_MAX_BINDINGS_NAMED]


def account_homes(binding: Document) -> set[str]:
    """The namespaces whose service accounts a ClusterRoleBinding names."""
    homes = (home_of(identity_of(subject)) for subject in binding.get("subjects") or ())
    return set(filter(None, homes))
