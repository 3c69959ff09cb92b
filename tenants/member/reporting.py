"""The UsageReport that a member worker sends to the hub after each pass (reconcile) of a tenant.

A report answers one assignment (this cluster's part of the TenantPlan), which it names by its
sequence number. It says whether the assignment has been carried out and why not, what each
namespace is granted and uses, and which objects of other people weaken the tenant's isolation.
"""

import time
from itertools import islice

from federation.model.quantity import exceeding
from federation.model.resource import UNKNOWN_FIELD
from sync.kube.objects import name_of
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter
from tenants.guards.settings import format_node_pool
from tenants.kinds.plan import TenantAssignment, TenantPlan
from tenants.kinds.report import NamespaceUsage, Phase, UsageReport, UsageReportStatus
from tenants.member.assignments import TrackedAssignment
from tenants.member.context import SyncContext
from tenants.member.namespaces import TenantNamespaces
from tenants.member.offboarding.leftovers import Leftovers
from tenants.member.steps import Steps
from tenants.member.token_secrets import token_secret_warnings
from tenants.plan import boundary_warnings
from tenants.plan.report_pacing import Pace, pace_of

_MAX_WARNINGS = 5
_MAX_CLAIMS = 200


class UsageReporter:
    def __init__(self, member: Member, context: SyncContext, leftovers: Leftovers) -> None:
        self._context = context
        self._leftovers = leftovers
        empty = UsageReportStatus()
        self._reporter = Reporter(member.hub, UsageReport, empty, timestamp="observed_at")
        self._undated_reporter = Reporter(member.hub, UsageReport, empty)

    def last(self, tenant: str) -> UsageReportStatus:
        return self._reporter.last(self._context.cluster, tenant)

    def last_namespaces(self, plan: TenantPlan) -> dict[str, NamespaceUsage]:
        """The last report's namespaces, unless it was about a deleted tenant of the same name."""
        last = self.last(plan.name)
        # Tenantry's first release wrote no UID into its reports.
        is_legacy = last.tenant_uid is None and not plan.spec.deleted_namesakes
        is_own = is_legacy or last.tenant_uid == plan.spec.tenant_uid
        return {usage.name: usage for usage in last.namespaces} if is_own else {}

    def is_synced(self, tenant: str) -> bool:
        """Whether the hub has been told that the tenant's current assignment is carried out."""
        plan, last = self._context.plans.get(tenant), self.last(tenant)
        assignment = plan.spec.clusters.get(self._context.cluster) if plan else None
        return bool(assignment and (last.sequence, last.state) == (assignment.sequence, "Synced"))

    def forget(self, tenant: str) -> None:
        """Reset the tenant's rate limit, so that its next report need not wait."""
        self._reporter.forget(self._context.cluster, tenant)

    async def send(
        self,
        namespaces: TenantNamespaces,
        tracked: TrackedAssignment,
        usages: list[NamespaceUsage],
        steps: Steps,
    ) -> float | None:
        """Report a pass if it has news. If the report is not due yet, returns the seconds left."""
        cluster, tenant, error = self._context.cluster, namespaces.plan.name, steps.summary()
        status = UsageReportStatus(
            sequence=tracked.assignment.sequence,
            tenant_uid=namespaces.plan.spec.tenant_uid,
            state="Failed" if steps.failures else "Progressing" if steps.waits else "Synced",
            reason=error.reason if error else "",
            subject=error.subject if error else "",
            message=str(error or ""),
            namespaces=usages,
            warnings=self._warnings(namespaces, tracked),
        )
        pace, now = Pace(), time.monotonic()
        if self._reporter.is_news(cluster, status, tenant):
            is_withdrawing = len(tracked.boundaries) < len(tracked.assignment.slots)
            since_freed = now - tracked.freed_quota_reported_at
            pace = pace_of(status, self.last(tenant), since_freed, is_withdrawing=is_withdrawing)
        delay = await self._reporter.send(
            cluster, status, tenant, debounce=pace.debounce, min_interval=pace.min_interval
        )
        if pace.is_for_freed_quota and delay is None:
            tracked.freed_quota_reported_at = now
        return delay

    async def send_unknown_field(self, tenant: str, assignment: TenantAssignment, why: str) -> None:
        """Report that the plan is from a later release, and that no pass was made."""
        status = UsageReportStatus(
            sequence=assignment.sequence,
            state="Failed",
            reason=UNKNOWN_FIELD,
            subject="",
            message=why,
            # The namespaces of an earlier report must not look like an answer to this assignment.
            namespaces=[usage.but(phase="Pending") for usage in self.last(tenant).namespaces],
        )
        await self._undated_reporter.send(self._context.cluster, status, tenant)

    def _warnings(self, namespaces: TenantNamespaces, tracked: TrackedAssignment) -> list[str]:
        context, tenant, warnings = self._context, namespaces.plan.name, list[str]()
        if tracked.boundaries and (pool := tracked.pool):
            shared = context.guards.is_reserved_by_another(tenant, format_node_pool(pool.labels))
            warnings += boundary_warnings.pool_warnings(pool, context.nodes, shared=shared)
        if strays := self._leftovers.not_owned(tenant):
            own = sorted(namespaces.taken_over(tracked.boundaries))
            policies = (policy for name in own for policy in context.foreign_policies.list(name))
            found = boundary_warnings.stray_warnings(tenant, strays, policies)
            warnings += islice(found, _MAX_WARNINGS)
        return warnings


def namespace_usage(
    context: SyncContext, namespaces: TenantNamespaces, name: str, phase: Phase
) -> NamespaceUsage:
    """One namespace's entry in the report. It has figures only if the namespace is the tenant's."""
    plan, live = namespaces.plan, context.namespaces.get(name)
    if phase == "Absent" or live is None or not namespaces.owns(live):
        return NamespaceUsage(name=name, phase=phase)
    quotas, own = context.foreign_quotas.list(name), plan.spec.clusters[context.cluster].slots
    warnings = [
        *boundary_warnings.foreign_objects(quotas, context.foreign_policies.list(name)),
        *boundary_warnings.foreign_subjects(context.all_bindings.list(name), own, context.exempt),
        *token_secret_warnings(context.token_secrets.list(name), live),
    ]
    usage = NamespaceUsage(
        name=name,
        phase=phase,
        uid=live["metadata"]["uid"],
        metered=context.metering.of(name),
        asks=context.refusals.asks(name),
        claims=sorted(map(name_of, context.claims.list(name)))[:_MAX_CLAIMS],
        warnings=warnings[:_MAX_WARNINGS],
        exhausted_quotas=boundary_warnings.exhausted_quotas(quotas)[:_MAX_WARNINGS],
    )
    usage = context.quotas.measured(plan.name, usage, namespaces.reported.get(name))
    # A retained namespace (taken from the tenant, but kept) gives its unused quota back to the
    # tenant's fleet-wide budget once it is found to be empty.
    is_idle = phase == "Retained" and not usage.asks and bool(exceeding(usage.granted, usage.used))
    is_vacant = context.vacancies.is_vacant(name, in_question=is_idle)
    return usage.but(vacant=True) if is_vacant else usage
