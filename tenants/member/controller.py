"""Sets up the controller that applies the hub's TenantPlans to one member cluster.

It runs in the member's worker (in the hub, or in the cluster's agent), and its keys are the names
of tenants. This module maps events to tenants; `reconciler.py` reconciles them. A reconcile skips
the namespaces that it last found up to date, so an event in a namespace marks that one dirty.

Other controllers share this one's informers, and are started and stopped with it:

- `guards` installs the admission policies that isolate tenants.
- `quotas` writes each namespace's share of the tenant's budget into its ResourceQuota.
- `refusals` and `direct_requests` ask the hub for more quota for pods and claims that do not fit.
- `replacements` tracks the quota that is needed to replace pods.
- `metering` and `retained_usage` measure usage, also in namespaces that were taken from a tenant.
- `vacancies` finds out when such a namespace is empty.
"""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from federation.fairness import fair_among_tenants
from federation.kinds.cluster import MAX_UNKNOWN_TENANTS, Cluster
from federation.model.base import Document
from federation.runtime.events import changed, not_deleted
from sync.kube.objects import labels_of, name_of
from sync.runtime.member import Member, MemberController
from tenants.budget.member.webhook.review import review
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.plan import BACKLOG, TenantPlan
from tenants.labels import TENANT
from tenants.member.assignments import Assignments
from tenants.member.context import SyncContext
from tenants.member.reconciler import TenantReconciler
from tenants.plan.subjects import account_namespaces


class TenantSync(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._context = context = SyncContext(member)
        self._assignments = assignments = Assignments(member, context.guards)
        self._reconciler = TenantReconciler(member, context, assignments)
        reconcile = fair_among_tenants(self._reconciler.reconcile)
        reviewer = partial(review, context.direct_requests)
        node_changed = changed(lambda node: (labels_of(node), node["taints"]))
        self.controller = (
            member.controller("sync", reconcile, workers=16, all_keys=self._resync)
            .handles(TenantPlan, self._plan_changed)
            .watches(DeletedTenant, lambda record: [record.name], when=not_deleted)
            .handles(Cluster, self._cluster_changed)
            .watches(context.cluster_bindings, self._tenants_of_bound_accounts)
            .watches(context.nodes, assignments.tenants_with_pools, when=node_changed, bulk=True)
            .resyncs_on(context.cluster_roles, when=self._bound_role_added_or_deleted)
            .resyncs_on(context.metering.price_changes)
            .handles(context.guards.state_changes, self._guards_changed)
            .handles(context.replacements.changes, self._pods_changed)
            .handles(context.metering.changes, self._use_changed)
            .handles(context.quotas.changes, self._mark_dirty)
            .handles(context.vacancies.changes, self._mark_dirty)
            .handles(context.refusals.changes, self._mark_dirty)
            .within(context.replacements.following)
            .within(context.metering.following)
            .within(partial(member.hub.webhooks.reviewed_by, context.cluster, reviewer))
            .on_start(self._load_plans)
            .on_start(context.retained_usage.resync)
            .also_runs(
                guards=context.guards.controller.run,
                quotas=context.quotas.run,
                refusals=context.refusals.controller.run,
                replacements=context.replacements.controller.run,
                direct_requests=context.direct_requests.controller.run,
                metering=context.metering.run,
                retained_usage=context.retained_usage.controller.run,
                vacancies=context.vacancies.controller.run,
            )
        )
        self.controller.handles(context.deploy_targets.changes, self.controller.queue.add)
        for informer in context.namespace_contents:
            self.controller.handles(informer, self._object_changed)
            self.controller.resyncs_on(informer.state_changes)

    def cluster_status(self) -> Mapping[str, Any]:
        labelled = self._context.namespaces.label_values()
        unknown = sorted(name for name in labelled if self._context.plans.get(name) is None)
        return {
            "unknown_tenants": unknown[:MAX_UNKNOWN_TENANTS],
            "guards": self._context.guards.confirmed,
            **self._reconciler.leftovers.cluster_status(),
        }

    def cleanup_complete(self) -> bool:
        """Whether every tenant that the hub knows has lost its access to this cluster."""
        bindings, plans = self._context.bindings, self._context.plans
        granting = (binding for binding in bindings if binding.get("subjects"))
        has_access = any(plans.get(labels_of(binding).get(TENANT, "")) for binding in granting)
        return not (bindings.error or has_access or self._reconciler.closing) and all(
            not assignment.namespaces("Active") and self._reconciler.reporter.is_synced(plan.name)
            for plan in plans.list()
            if (assignment := plan.spec.assignment(self._member.cluster))
        )

    def _load_plans(self) -> None:
        for plan in self._context.plans.list():
            self._assignments.track(plan.name, plan)
            for usage in self._reconciler.reporter.last(plan.name).namespaces:
                self._context.replacements.resume_from(usage)

    def _resync(self) -> list[str]:
        """Mark every namespace dirty. Returns each tenant that has a plan or a namespace here."""
        assigned, labelled = self._assignments.by_tenant, self._context.namespaces.label_values()
        for tracked in assigned.values():
            tracked.dirty.update(tracked.assignment.slots)
        self._reconciler.closing.update(tenant for tenant in labelled if tenant not in assigned)
        return [*(name for _, name in self._context.plans.list_keys()), *labelled]

    def _plan_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> None:
        if old is None or new is None:
            self._member.changed.set()
        if plan := new or old:
            tracked = self._assignments.by_tenant.get(plan.name)
            is_same_tenant = old and new and _identity(old) == _identity(new)
            assignment = plan.spec.assignment(self._member.cluster)
            if not (is_same_tenant and tracked and tracked.assignment == assignment):
                is_backlog = old is None and BACKLOG in plan.metadata.annotations
                for tenant in self._assignments.track(plan.name, new, time.monotonic()):
                    self.controller.queue.add(tenant, bulk=is_backlog)
                self._reconciler.reporter.forget(plan.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        """Drop every rendered object if a part of the Cluster that they depend on has changed."""
        if old and new and _render_inputs(old) != _render_inputs(new):
            for plan in self._context.plans.list():
                self._assignments.track(plan.name, plan)
                self._reconciler.reporter.forget(plan.name)
            self.controller.resync()

    def _guards_changed(self) -> None:
        """Requeue tenants with unfinished namespaces: access is granted only once guards work."""
        if self._context.guards.error:
            self.controller.resync()
        for tenant, tracked in self._assignments.by_tenant.items():
            if len(tracked.settled) < len(tracked.assignment.slots) or tracked.dirty:
                self.controller.queue.add(tenant, bulk=self._reconciler.reporter.is_synced(tenant))

    def _object_changed(self, old: Document | None, new: Document | None) -> None:
        for document in filter(None, (old, new)):
            namespace = document["metadata"].get("namespace") or name_of(document)
            self._use_changed(namespace)
            self._context.refusals.use_changed(namespace)
            if tenant := labels_of(document).get(TENANT):
                self.controller.queue.add(tenant)

    def _pods_changed(self, namespace: str) -> None:
        self._context.quotas.pods_changed(namespace)
        self._mark_dirty(namespace)

    def _use_changed(self, namespace: str) -> None:
        """Also queue the tenant on the label: it is still charged for a namespace it has left."""
        self._mark_dirty(namespace)
        if tenant := self._tenant_label_of(namespace):
            self.controller.queue.add(tenant)

    def _mark_dirty(self, namespace: str) -> None:
        for tenant in self._assignments.mark_dirty(namespace):
            self.controller.queue.add(tenant)

    def _tenants_of_bound_accounts(self, binding: Document) -> list[str]:
        return [*filter(None, map(self._tenant_label_of, account_namespaces(binding)))]

    def _tenant_label_of(self, namespace: str) -> str | None:
        live = self._context.namespaces.get(namespace)
        return labels_of(live).get(TENANT) if live else None

    def _bound_role_added_or_deleted(self, old: Document | None, new: Document | None) -> bool:
        bound = dict(self._member.cluster.spec.platform.roles).values()
        return not (old and new) and name_of(old or new or {}) in bound


def _identity(plan: TenantPlan) -> object:
    return plan.spec.tenant_uid, plan.spec.deleted, plan.unknown_fields


def _render_inputs(cluster: Cluster) -> object:
    return cluster.spec, cluster.metadata.labels, cluster.status.essentials, cluster.terminating
