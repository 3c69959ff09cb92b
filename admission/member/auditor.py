"""Auditing a member's existing objects on a schedule, and on request."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta

from prometheus_client import Counter

from admission.kinds.findings import (
    Audit,
    Compliance,
    ComplianceReport,
    PolicyReport,
    PolicyReportStatus,
)
from admission.kinds.plan import AssignedPolicy, PolicyPlan, PolicyPreview, PreviewStatus
from admission.member.policies import orders_for, plans_with_unknown_fields, report
from admission.member.scan import Result, scan_apart
from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.clock import now, parse_duration
from federation.runtime.controller import Controller
from sync.runtime.member import Member, MemberController
from tenants.kinds.plan import TenantPlan

_ALL = "/"
"""The key of the scheduled audit. The others are names of previews."""
_SETTLING = 0.5
_SCAN_TIMEOUT = 600
_QUIET_REFRESH = timedelta(minutes=10)

_SCANS = Counter("tenantry_policy_audits", "Audits of a cluster, by result.", ["cluster", "result"])
_TURNS = asyncio.Semaphore(4)
"""Scans at once in this process, over all its clusters."""


class Auditor(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._previews = member.hub.view(PolicyPreview)
        self._controller = Controller(
            "policy-audit", self._reconcile, workers=2, cluster=self._name, timeout=24 * 3600
        )

    async def run(self) -> None:
        hub = self._member.hub
        with ExitStack() as stack:
            stack.enter_context(hub.view(PolicyPlan).subscribed(self._plan_changed))
            stack.enter_context(hub.view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(self._previews.subscribed(self._preview_changed))
            for preview in self._previews.list():
                self._preview_changed(None, preview)
            self._controller.queue.add(_ALL)
            await self._controller.run()

    def _plan_changed(self, old: PolicyPlan | None, new: PolicyPlan | None) -> None:
        before, after = (it and it.spec.clusters.get(self._name) for it in (old, new))
        if before != after:
            self._controller.queue.add_after(_ALL, _SETTLING)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if (
            old
            and new
            and new.name == self._name
            and old.spec.policy_audit_interval != new.spec.policy_audit_interval
        ):
            self._controller.queue.add(_ALL)

    def _preview_changed(self, _: PolicyPreview | None, new: PolicyPreview | None) -> None:
        if new and new.spec.cluster == self._name:
            self._controller.queue.add(new.name)

    async def _reconcile(self, key: str) -> float | None:
        if key != _ALL:
            await self._preview(key)
            return None
        unknown = plans_with_unknown_fields(self._member)
        orders = {name: it for name, it in orders_for(self._member).items() if name not in unknown}
        results = await self._scan(orders) if orders else {}
        await self._tell_the_platform(results)
        await self._tell_the_tenants(results)
        interval = parse_duration(self._member.cluster.spec.policy_audit_interval or "60s")
        return interval.total_seconds() if orders else None

    async def _preview(self, name: str) -> None:
        preview = self._previews.get(name)
        if preview and not preview.status.done:
            results = await self._scan(preview.spec.orders)
            status = PreviewStatus(
                done=True, audits={it: each.audit for it, each in results.items()}
            )
            await self._member.hub.report(PolicyPreview, name, status)

    async def _scan(self, orders: Mapping[str, AssignedPolicy]) -> dict[str, Result]:
        try:
            async with _TURNS, asyncio.timeout(_SCAN_TIMEOUT):
                results = await scan_apart(self._name, self._member.client.connection, orders)
        except (TenantryError, TimeoutError) as error:
            _SCANS.labels(self._name, "error").inc()
            note = str(error) or f"the audit was given up after {_SCAN_TIMEOUT} s"
            return dict.fromkeys(orders, Result(audit=Audit(note=note), has_failed=True))
        _SCANS.labels(self._name, "success").inc()
        return results

    async def _tell_the_platform(self, results: Mapping[str, Result]) -> None:
        reports = self._member.hub.view(PolicyReport)
        for name, result in results.items():
            last = (
                found.status
                if (found := reports.get(PolicyReport.name_for(name, self._name)))
                else PolicyReportStatus()
            )
            is_recent = last.audited_at and now() - last.audited_at < _QUIET_REFRESH
            if result.has_failed:
                await report(
                    self._member,
                    name,
                    PolicyReportStatus(audit=(last.audit or Audit()).but(note=result.audit.note)),
                )
            elif result.audit != last.audit or not is_recent:
                await report(
                    self._member, name, PolicyReportStatus(audit=result.audit, audited_at=now())
                )

    async def _tell_the_tenants(self, results: Mapping[str, Result]) -> None:
        if any(each.has_failed for each in results.values()):
            return
        hub, cluster = self._member.hub, self._member.cluster
        for plan in hub.view(TenantPlan).list():
            tallies = {
                name: it.tenants[plan.name]
                for name, it in sorted(results.items())
                if plan.name in it.tenants
            }
            last = hub.view(ComplianceReport).get(self._name, plan.name)
            if tallies != (last.status.policies if last else {}) and plan.spec.assignment(cluster):
                await hub.report(
                    ComplianceReport, self._name, Compliance(policies=tallies), plan.name
                )
