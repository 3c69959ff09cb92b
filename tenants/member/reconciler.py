"""The tenants' controller in one member: when to make a pass, and what to report of it."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from prometheus_client import Histogram

from federation.errors import TenantryError, shortened, some
from federation.fairness import fair_among_tenants
from federation.kinds.cluster import MAX_UNKNOWN_TENANTS, Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import unknown_spec
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from sync.kube.informer import NotSynced
from sync.kube.objects import (
    CILIUM_POLICY,
    NAMESPACE,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    labels_of,
    name_of,
)
from sync.runtime.member import Member, MemberController
from tenants.budget.member.webhook.review import review
from tenants.budget.plan.extended import extended_with_room
from tenants.guards.settings import pool_text
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.isolation import NodePoolChoice
from tenants.kinds.plan import BACKLOG, TenantAssignment, TenantPlan
from tenants.kinds.report import NamespaceUsage, UsageReport, UsageReportStatus
from tenants.labels import TENANT
from tenants.member.accounting import account_for, account_for_leftovers
from tenants.member.context import SyncContext
from tenants.member.converge import Pass
from tenants.member.deploy_targets import DeployTargets
from tenants.member.offboarding.leftovers import Leftovers, account_homes, close_deleted
from tenants.member.steps import Steps
from tenants.plan.boundary_warnings import pool_warnings, stray_warnings
from tenants.plan.render import Boundary, render, render_cilium
from tenants.plan.report_pacing import Pacing

_WORKERS = 16

_LAG = Histogram(
    "tenantry_sync_lag_seconds", "From a change of plan until a member is in sync.", ["cluster"]
)


@dataclass
class _Progress:
    """What is remembered of an assignment between passes. Losing it costs only time."""

    assignment: TenantAssignment
    changed_at: float | None
    pool: NodePoolChoice | None
    boundaries: dict[str, Boundary] | None = None
    settled: dict[str, NamespaceUsage] = field(default_factory=dict)
    """Namespaces that were found in order. A pass skips them, unless they are since touched."""
    facts: tuple[set[str], set[str], dict[str, set[str]]] | None = None
    """What the boundaries were rendered from, beside the plan and the Cluster."""
    funded: set[str] = field(default_factory=set)
    touched: set[str] = field(default_factory=set)
    pacing: Pacing = field(default_factory=Pacing)


class TenantSync(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._plans = member.hub.view(TenantPlan)
        self._reports = member.hub.view(UsageReport)
        self._site = SyncContext(member)
        self._informers = self._site.informers
        self._controller = Controller(
            "sync", fair_among_tenants(self._reconcile), workers=_WORKERS, cluster=self._name
        )
        self._deploy_targets = member.singleton(DeployTargets)
        self._leftovers = Leftovers(self._site)
        self._closing: set[str] = set()
        """Tenants with no assignment here, whose leftover access may not have ended yet."""
        self._progress: dict[str, _Progress] = {}
        self._tenants_by_namespace: dict[str, set[str]] = {}

    async def run(self) -> None:
        site = self._site
        with ExitStack() as stack:
            stack.enter_context(self._plans.subscribed(self._plan_changed))
            stack.enter_context(site.deleted.subscribed(self._deletion_recorded))
            stack.enter_context(self._member.hub.view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(self._deploy_targets.changes.subscribed(self._controller.queue.add))
            for informer in (*self._informers.values(), *site.foreign):
                stack.enter_context(informer.changes.subscribed(self._object_changed))
                stack.enter_context(informer.state_changes.subscribed(self._resync))
            stack.enter_context(site.replacements.following())
            stack.enter_context(site.metering.following())
            reviewer = partial(review, site.direct_requests)
            stack.enter_context(self._member.hub.webhooks.reviewed_by(self._name, reviewer))
            stack.enter_context(site.replacements.news.subscribed(self._pods_changed))
            stack.enter_context(site.metering.news.subscribed(self._use_changed))
            stack.enter_context(site.metering.price_changes.subscribed(self._resync))
            stack.enter_context(site.quotas.news.subscribed(self._touch))
            stack.enter_context(site.vacancies.news.subscribed(self._touch))
            stack.enter_context(site.refusals.news.subscribed(self._touch))
            stack.enter_context(site.cluster_roles.changes.subscribed(self._role_changed))
            stack.enter_context(site.cluster_bindings.changes.subscribed(self._grant_changed))
            stack.enter_context(site.nodes.changes.subscribed(self._node_changed))
            stack.enter_context(site.guards.state_changes.subscribed(self._guards_changed))
            for plan in self._plans.list():
                self._follow(plan.name, plan)
                for usage in self._last_report(plan.name).namespaces:
                    site.replacements.resume_from(usage)
            self._resync()
            site.retained_usage.resync()
            async with running(
                guards=site.guards.run(),
                quotas=site.quotas.run(),
                refusals=site.refusals.run(),
                replacements=site.replacements.controller.run(),
                direct_requests=site.direct_requests.run(),
                metering=site.metering.run(),
                retained_usage=site.retained_usage.controller.run(),
                vacancies=site.vacancies.controller.run(),
            ):
                await self._controller.run()

    def cluster_status(self) -> Mapping[str, Any]:
        labelled = self._informers[NAMESPACE.kind].label_values()
        unknown = sorted(name for name in labelled if self._plans.get(name) is None)
        return {
            "unknown_tenants": unknown[:MAX_UNKNOWN_TENANTS],
            "guards": self._site.guards.confirmed,
            **self._leftovers.cluster_status(),
        }

    def cleanup_complete(self) -> bool:
        bindings = self._informers[ROLE_BINDING.kind]
        granting = (labels_of(each).get(TENANT, "") for each in bindings if each.get("subjects"))
        if bindings.problem or any(map(self._plans.get, granting)):
            return False
        if self._closing:
            return False
        return all(self._is_withdrawn(plan) for plan in self._plans.list())

    def _is_withdrawn(self, plan: TenantPlan) -> bool:
        assignment = plan.spec.assignment(self._member.cluster)
        if assignment is None:
            return True
        return not assignment.namespaces("Active") and self._is_synced(plan.name, assignment)

    def _is_synced(self, tenant: str, assignment: TenantAssignment) -> bool:
        report = self._last_report(tenant)
        return report.sequence == assignment.sequence and report.state == "Synced"

    def _last_report(self, tenant: str) -> UsageReportStatus:
        report = self._reports.get(self._name, tenant)
        return report.status if report else UsageReportStatus()

    def _plan_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> None:
        if old is None or new is None:
            self._member.changed.set()
        if plan := new or old:
            assignment = new.spec.assignment(self._member.cluster) if new else None
            known = self._progress.get(plan.name)
            is_same = old and new and _identity(old) == _identity(new)
            if assignment is None or known is None or known.assignment != assignment or not is_same:
                is_late = old is None and BACKLOG in plan.metadata.annotations
                for tenant in self._follow(plan.name, new, time.monotonic()):
                    self._controller.queue.add(tenant, bulk=is_late)

    def _deletion_recorded(self, _: DeletedTenant | None, new: DeletedTenant | None) -> None:
        if new:
            self._controller.queue.add(new.name)

    def _follow(
        self, tenant: str, plan: TenantPlan | None, changed_at: float | None = None
    ) -> set[str]:
        """Take in a tenant's assignment. Returns the tenants that it may affect."""
        cluster = self._member.cluster
        assignment = plan.spec.assignment(cluster) if plan else None
        pool = (
            plan.spec.version_on(cluster).on(cluster)[2].node_pool if plan and assignment else None
        )
        self._site.guards.reserve(
            tenant, pool_text(pool.labels) if pool and pool.dedicated else None
        )
        affected = {tenant} | ({*self._with_pools()} if pool else set())
        if before := self._progress.pop(tenant, None):
            for namespace in before.assignment.slots:
                self._tenants_by_namespace[namespace].remove(tenant)
                affected |= self._tenants_by_namespace[namespace]
                if not self._tenants_by_namespace[namespace]:
                    del self._tenants_by_namespace[namespace]
        if assignment:
            self._progress[tenant] = _Progress(assignment, changed_at, pool)
            for namespace in assignment.slots:
                self._tenants_by_namespace.setdefault(namespace, set()).add(tenant)
        return affected

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old and new and new.name == self._name and _render_inputs(old) != _render_inputs(new):
            for plan in self._plans.list():
                self._follow(plan.name, plan)
            self._resync()

    def _object_changed(self, old: Document | None, new: Document | None) -> None:
        for document in filter(None, (old, new)):
            namespace = document["metadata"].get("namespace") or name_of(document)
            self._touch(namespace)
            self._site.refusals.use_changed(namespace)
            if labelled := labels_of(document).get(TENANT):
                self._controller.queue.add(labelled)
            self._queue_labelled_tenant(namespace)

    def _pods_changed(self, namespace: str) -> None:
        self._site.quotas.pods_changed(namespace)
        self._touch(namespace)

    def _use_changed(self, namespace: str) -> None:
        self._touch(namespace)
        self._queue_labelled_tenant(namespace)

    def _grant_changed(self, old: Document | None, new: Document | None) -> None:
        for namespace in account_homes(old or {}) | account_homes(new or {}):
            self._queue_labelled_tenant(namespace)

    def _queue_labelled_tenant(self, namespace: str) -> None:
        live = self._informers[NAMESPACE.kind].get(namespace)
        if live and (tenant := labels_of(live).get(TENANT)):
            self._controller.queue.add(tenant)

    def _touch(self, namespace: str) -> None:
        for tenant in self._tenants_by_namespace.get(namespace, ()):
            self._progress[tenant].touched.add(namespace)
            self._controller.queue.add(tenant)

    def _role_changed(self, old: Document | None, new: Document | None) -> None:
        bound = dict(self._member.cluster.spec.platform.roles).values()
        if not (old and new) and name_of(old or new or {}) in bound:
            self._resync()

    def _node_changed(self, old: Document | None, new: Document | None) -> None:
        if not (old and new) or (labels_of(old), old["taints"]) != (labels_of(new), new["taints"]):
            for tenant in self._with_pools():
                self._controller.queue.add(tenant, bulk=True)

    def _with_pools(self) -> list[str]:
        return [tenant for tenant, progress in self._progress.items() if progress.pool]

    def _guards_changed(self) -> None:
        if self._site.guards.problem:
            self._resync()
        for tenant, progress in self._progress.items():
            if len(progress.settled) < len(progress.assignment.slots) or progress.touched:
                self._controller.queue.add(
                    tenant, bulk=self._is_synced(tenant, progress.assignment)
                )

    def _resync(self) -> None:
        for progress in self._progress.values():
            progress.touched.update(progress.assignment.slots)
        labelled = self._informers[NAMESPACE.kind].label_values()
        self._closing.update(tenant for tenant in labelled if tenant not in self._progress)
        for tenant in dict.fromkeys([*(plan.name for plan in self._plans.list()), *labelled]):
            self._controller.queue.add(tenant, bulk=True)

    async def _reconcile(self, tenant: str) -> float | None:
        plan, progress = self._plans.get(tenant), self._progress.get(tenant)
        try:
            if plan and progress:
                self._closing.discard(tenant)
                return await self._sync(plan, progress)
            await self._close(tenant, plan)
            return None
        finally:
            active = progress.assignment.namespaces("Active") if progress else ()
            self._site.retained_usage.refresh(tenant)
            has_changed = self._leftovers.refresh(tenant, active)
            if has_changed or self._member.cluster.terminating or tenant not in self._progress:
                self._member.changed.set()

    async def _close(self, tenant: str, plan: TenantPlan | None) -> None:
        """End what access is left of a tenant that has no assignment here.

        Of a tenant that the hub neither knows nor has deleted, nothing is touched.
        """
        self._closing.add(tenant)
        steps, record = Steps(), self._site.deleted.get(tenant)
        if plan is None and record and not unknown_spec(record):
            await close_deleted(self._site, steps, record)
            account_for_leftovers(self._member, record, steps.changes)
        elif plan and not unknown_spec(plan):
            is_about_to_be_placed = plan.spec.tenant.selects(self._member.cluster)
            if plan.spec.is_deleted or not is_about_to_be_placed:
                await Pass(self._site, plan, {}, steps=steps).run({}, {}, {})
                account_for(self._member, plan, steps.changes, was_synced=False)
        _raise_failures(steps)
        if not steps.waits:
            self._closing.discard(tenant)

    async def _sync(self, plan: TenantPlan, progress: _Progress) -> float | None:
        cluster, last = self._member.cluster, self._last_report(plan.name)
        if problem := unknown_spec(plan):
            await self._report_failure(plan.name, progress.assignment, problem)
            return None
        if cluster.status.essentials is None:
            return None  # A network policy made now would cut off DNS. The survey is on its way.

        assignment, steps = progress.assignment, Steps()
        known = last.namespaces if _is_about(last, plan) else []
        this = Pass(self._site, plan, {each.name: each for each in known}, steps=steps)
        was_synced = self._is_synced(plan.name, assignment)
        is_moving = was_synced and self._site.quotas.is_busy_with(assignment.slots)
        if wait := progress.pacing.batching_delay(time.monotonic(), is_moving=is_moving):
            return wait
        quotas = self._informers[RESOURCE_QUOTA.kind]
        extended = extended_with_room(assignment.slots, quotas.get, plan.spec.budget)
        facts = (
            this.foreign(assignment.slots),
            self._deploy_targets.namespaces_of(plan.name),
            extended,
        )
        if facts != progress.facts:
            was_synced = was_synced and progress.facts is None
            progress.facts, progress.boundaries, progress.settled = facts, None, {}
        boundaries = progress.boundaries or render(plan.name, plan.spec, cluster, *facts)
        progress.boundaries, this.funded = boundaries, progress.funded
        touched, progress.touched = progress.touched, set()
        settled = {name: each for name, each in progress.settled.items() if name not in touched}
        progress.settled = settled
        uses_cilium = CILIUM_POLICY in self._member.served
        cilium = render_cilium(plan.name, plan.spec, cluster) if uses_cilium else None
        try:
            namespaces = await this.run(assignment.slots, boundaries, settled, cilium)
        except NotSynced as error:
            steps.failures.append(str(error))
            namespaces = [each.but(phase="Pending") for each in known]
        progress.settled = {each.name: each for each in namespaces if each.phase == "Active"}
        account_for(self._member, plan, steps.changes, was_synced)

        problems = list(dict.fromkeys(steps.failures or steps.waits))
        observation = UsageReportStatus(
            sequence=assignment.sequence,
            tenant_uid=plan.spec.tenant_uid,
            state="Failed" if steps.failures else "Progressing" if steps.waits else "Synced",
            message=shortened(some(problems, limit=3, separator="; "), 1024),
            namespaces=namespaces,
            warnings=[
                *self._pool_warnings(plan.name, progress.pool if boundaries else None),
                *self._stray_warnings(plan.name, this.taken_over(boundaries)),
            ],
        )
        if observation.state == "Synced" and progress.changed_at is not None:
            _LAG.labels(self._name).observe(time.monotonic() - progress.changed_at)
            progress.changed_at = None

        # The hub's next order may depend on this report, so a withdrawal's is never held back.
        urgent = len(boundaries) < len(assignment.slots)
        delay = progress.pacing.delay(observation, last, time.monotonic(), urgent=urgent)
        if delay == 0:
            dated = observation.but(observed_at=now())
            await self._member.hub.report(UsageReport, self._name, dated, plan.name)
        _raise_failures(steps)
        return delay or None

    async def _report_failure(
        self, tenant: str, assignment: TenantAssignment, problem: str
    ) -> None:
        last = self._last_report(tenant)
        if (last.sequence, last.state, last.message) != (assignment.sequence, "Failed", problem):
            # The namespaces of an earlier report must not pass for an answer to this assignment.
            namespaces = [each.but(phase="Pending") for each in last.namespaces]
            failure = UsageReportStatus(
                sequence=assignment.sequence, state="Failed", message=problem, namespaces=namespaces
            )
            await self._member.hub.report(UsageReport, self._name, failure, tenant)

    def _pool_warnings(self, tenant: str, pool: NodePoolChoice | None) -> list[str]:
        shared = pool is not None and self._site.guards.is_anothers(tenant, pool_text(pool.labels))
        return list(pool_warnings(pool, self._site.nodes, shared=shared)) if pool else []

    def _stray_warnings(self, tenant: str, own: set[str]) -> list[str]:
        strays = self._leftovers.not_owned(tenant)
        policies = (it for name in sorted(own) for it in self._site.foreign_policies.list(name))
        return list(islice(stray_warnings(tenant, strays, policies), 5)) if strays else []


def _identity(plan: TenantPlan) -> object:
    return plan.spec.tenant_uid, plan.spec.deleted, plan.unknown_fields


def _is_about(report: UsageReportStatus, plan: TenantPlan) -> bool:
    if report.tenant_uid is None:  # The first release wrote it.
        return not plan.spec.deleted_namesakes
    return report.tenant_uid == plan.spec.tenant_uid


def _render_inputs(cluster: Cluster) -> object:
    return cluster.spec, cluster.metadata.labels, cluster.status.essentials, cluster.terminating


def _raise_failures(steps: Steps) -> None:
    if steps.failures:
        raise TenantryError(some(steps.failures, limit=3, separator="; "))
