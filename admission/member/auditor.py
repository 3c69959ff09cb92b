"""The member controller that audits a cluster's existing objects against its policies.

It runs in the cluster's worker. The hub assigns it policies in PolicyPlans. It scans on a schedule,
after a policy changes, and once for each PolicyPreview, which asks what some policies would refuse.
The platform's admins get the findings in a PolicyReport for each policy. Each tenant gets its own
findings in a ComplianceReport.
"""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from prometheus_client import Counter

from admission.kinds.findings import Audit, Compliance, ComplianceReport, PolicyReportStatus
from admission.kinds.plan import AssignedPolicy, PolicyPlan, PolicyPreview, PreviewStatus
from admission.member.scan import ScanResult, scan_in_subprocess
from admission.member.state import PolicyState
from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.clock import now, parse_duration
from federation.runtime.events import changed, not_deleted, updated
from sync.runtime.member import Member, MemberController
from sync.runtime.reporter import Reporter
from tenants.kinds.plan import TenantPlan

_SCHEDULED = "/"
"""The queue key of the scheduled audit. The other keys are names of previews."""
_DEBOUNCE = 0.5
_SCAN_TIMEOUT = 600
_REFRESH_INTERVAL = timedelta(minutes=10)
"""How often a report is sent although its findings are the same."""

_SCANS = Counter("tenantry_policy_audits", "Audits of a cluster, by result.", ["cluster", "result"])
_SCAN_LIMIT = asyncio.Semaphore(4)
"""Limits the scans that this process runs at once, over all its clusters."""


class Auditor(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._state = PolicyState(member)
        self._compliance = Reporter(member.hub, ComplianceReport, Compliance())
        assignment_changed = changed(lambda plan: plan.spec.clusters)
        interval_changed = updated(lambda cluster: cluster.spec.policy_audit_interval)
        self.controller = (
            member.controller("policy-audit", self._reconcile, workers=2, timeout=24 * 3600)
            .watches(PolicyPlan, lambda _: [_SCHEDULED], when=assignment_changed, delay=_DEBOUNCE)
            .watches(Cluster, lambda _: [_SCHEDULED], when=interval_changed)
            .watches(PolicyPreview, when=not_deleted)
            .on_start(lambda: self.controller.queue.add(_SCHEDULED))
        )

    async def _reconcile(self, key: str) -> float | None:
        if key != _SCHEDULED:
            await self._answer_preview(key)
            return None
        policies = self._state.assigned()
        for name in self._state.unknown_plans():  # They have fields from a later release.
            policies.pop(name, None)
        results = await self._scan(policies) if policies else {}
        for name, result in results.items():
            await self._report_to_platform(name, result)
        if not any(result.has_failed for result in results.values()):
            await self._report_to_tenants(results)
        interval = parse_duration(self._member.cluster.spec.policy_audit_interval or "60s")
        return interval.total_seconds() if policies else None

    async def _answer_preview(self, name: str) -> None:
        preview = self._member.hub.view(PolicyPreview).get(name)
        if preview and not preview.status.done:
            results = await self._scan(preview.spec.orders)  # These are the policies to try.
            audits = {policy: result.audit for policy, result in results.items()}
            status = PreviewStatus(done=True, audits=audits)
            await self._member.hub.report(PolicyPreview, name, status)

    async def _scan(self, policies: Mapping[str, AssignedPolicy]) -> dict[str, ScanResult]:
        client = self._member.client
        try:
            async with _SCAN_LIMIT, asyncio.timeout(_SCAN_TIMEOUT):
                results = await scan_in_subprocess(self._name, client.connection, policies)
        except (TenantryError, TimeoutError) as error:
            _SCANS.labels(self._name, "error").inc()
            note = str(error) or f"the audit was given up after {_SCAN_TIMEOUT} s"
            return dict.fromkeys(policies, ScanResult(audit=Audit(note=note), has_failed=True))
        _SCANS.labels(self._name, "success").inc()
        return results

    async def _report_to_platform(self, name: str, result: ScanResult) -> None:
        """After a failed scan the last figures stay, with a note that says why they are old."""
        last = self._state.last_report(name)
        is_recent = last.audited_at and now() - last.audited_at < _REFRESH_INTERVAL
        if result.has_failed:
            audit = (last.audit or Audit()).but(note=result.audit.note)
            await self._state.report(name, PolicyReportStatus(audit=audit))
        elif result.audit != last.audit or not is_recent:
            await self._state.report(name, PolicyReportStatus(audit=result.audit, audited_at=now()))

    async def _report_to_tenants(self, results: Mapping[str, ScanResult]) -> None:
        """A tenant that has never had a violation gets no report."""
        for plan in self._member.hub.view(TenantPlan).list():
            counts = {
                name: result.tenants[plan.name]
                for name, result in sorted(results.items())
                if plan.name in result.tenants
            }
            last = self._compliance.last(self._name, plan.name)
            if counts != last.policies and plan.spec.assignment(self._member.cluster):
                await self._compliance.send(self._name, Compliance(policies=counts), plan.name)
