"""The member controller that makes each namespace's ResourceQuota say what the ledger says.

The tenant's QuotaLedger on the hub divides its budget (its quota across all clusters) into shares.
It has an entry for each slot (one namespace on one cluster), with the target for its quota and a
fence, a token that rises with each change. A reconcile takes one step toward that target with
`tenants.budget.plan.protocol`, which orders the writes so that nothing is admitted beyond the
share. It may add a second, interim quota for the length of the change. The result is a receipt,
which says how far the entry is in force, and which the usage report carries back to the ledger. A
quota that somebody else has edited or deleted is put back, and that is reported.

The keys are namespaces. A namespace is handled only for the tenant that it records as its owner.
Each has a `SlotProgress`, whose `client` is set only while that namespace is being reconciled.

The quota webhook holds a create that does not fit while it asks the hub for a larger share. A count
check compares a quota's `status.used` with the objects that really exist. While a create is held,
the hub sets the entry's `available` to how much more the budget could give that slot.
"""

import asyncio
import time
from dataclasses import replace

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import exceeding
from federation.runtime.tasks import Subscribers, running
from federation.runtime.waiting import wait_until
from sync.kube import drift
from sync.kube.applier import Applier, Change
from sync.kube.informer import Informer
from sync.kube.objects import RESOURCE_QUOTA, name_of
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter
from tenants.budget.member.quota_client import MemberQuotaClient
from tenants.budget.member.quota_state import QuotaState, SlotProgress
from tenants.budget.member.replacements import ReplacementTracker
from tenants.budget.plan import protocol
from tenants.budget.plan.protocol import LiveQuota
from tenants.budget.plan.quota_object import used_in
from tenants.kinds.ledger import LedgerEntry, QuotaLedger, QuotaReceipt, namespace_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport, UsageReportStatus
from tenants.labels import RESTRICTION_NAME
from tenants.member.change_records import record_tampering, record_tenant_changes
from tenants.plan.ownership import owner_uid

_WORKERS = 16
_SHUTDOWN_SECONDS = 2
_COUNT_CHECK_DELAY_SECONDS = 0.2
_TAMPERING_REPORT_SECONDS = 10
"""Edits within this time get one audit record, so that a rival controller cannot flood the log."""


class QuotaEnforcer(QuotaState):
    def __init__(
        self,
        member: Member,
        applier: Applier,
        namespaces: Informer,
        quotas: Informer,
        replacements: ReplacementTracker,
    ) -> None:
        super().__init__(member, namespaces, quotas, replacements)
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified of a namespace whose usage report changes although its quota may not."""
        self._applier = applier
        self._reporter = Reporter(member.hub, UsageReport, UsageReportStatus())
        self._stopping = False
        self.controller = (
            member.controller("quota", self._reconcile, workers=_WORKERS)
            .handles(QuotaLedger, self._ledger_changed)
            .handles(quotas, self._quota_changed)
            .handles(quotas.state_changes, self._resync)
            .handles(namespaces.state_changes, self._resync)
            .on_start(self._resync)
        )

    async def run(self) -> None:
        """Run the controller. On shutdown, running steps may finish and delete interim quotas."""
        async with running(quotas=self.controller.run()):
            try:
                await asyncio.Future()
            finally:
                self._stopping = True
                await wait_until(self._is_idle, timeout=_SHUTDOWN_SECONDS, interval=0.01)

    def consider(self, namespace: str) -> None:
        """Queue this namespace if it has no quota yet, or is not tracked."""
        progress = self._progress.get(namespace)
        has_quota = self._quotas.get(RESTRICTION_NAME, namespace)
        if progress is None or not (progress.client or has_quota):
            self._progress.setdefault(namespace, SlotProgress())
            self.controller.queue.add(namespace)

    def pods_changed(self, namespace: str) -> None:
        """Queue this namespace if a change of its pods has left its quota out of date.

        An extended resource, such as a GPU, that is in use but is not in the budget is capped at
        its present use. That cap must fall when a pod ends.
        """
        progress = self._progress.get(namespace)
        if progress and not progress.client and self.is_changing(namespace):
            self.controller.queue.add(namespace)

    def note_admission(self, namespace: str) -> None:
        """Record that the webhook has let a request through, so the namespace is not idle."""
        if progress := self._progress.get(namespace):
            progress.clock.admission = time.monotonic()

    def _is_idle(self) -> bool:
        return not self.is_busy_with(self._progress)

    def _resync(self) -> None:
        for ledger in self._ledgers.list():
            self._ledger_changed(None, ledger, bulk=True)

    def _ledger_changed(
        self, old: QuotaLedger | None, new: QuotaLedger | None, *, bulk: bool = False
    ) -> None:
        old_entries, new_entries = (ledger.spec.entries if ledger else {} for ledger in (old, new))
        plan_changed = not (old and new) or old.spec.plan_generation != new.spec.plan_generation
        for slot in old_entries.keys() | new_entries.keys():
            before, after = old_entries.get(slot), new_entries.get(slot)
            namespace, available = namespace_of(slot), after.available if after else None
            if plan_changed and (old or self._quotas.get(RESTRICTION_NAME, namespace)):
                self.changes.notify(namespace)
            same_available = before and before.available == available
            is_newly_held = available is not None and not same_available
            if is_newly_held and (progress := self._progress.get(namespace)):
                # The webhook is holding a request, perhaps only because the count is too high.
                progress.needs_count_check = True
                self.controller.queue.add_after(namespace, _COUNT_CHECK_DELAY_SECONDS)
            same_fence = before and after and before.fence == after.fence
            if (plan_changed or not same_fence) and self._namespaces.get(namespace):
                self.controller.queue.add(namespace, bulk=bulk)

    def _quota_changed(self, old: Document | None, new: Document | None) -> None:
        document = new or old or {}
        namespace = document["metadata"]["namespace"]
        if new is None:
            self._parsed.pop((namespace, name_of(document)), None)
        if progress := self._progress.get(namespace):
            if name_of(document) == RESTRICTION_NAME:
                _note_main_quota_event(progress, old, new)
            else:
                # A request can be charged to one of two quotas, and then be refused by the other.
                progress.needs_count_check = True
            if progress.client:
                progress.client.receive(new)
        self.controller.queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        if self._stopping or self._quotas.error or self._namespaces.error:
            return None
        live, tenant = self._namespaces.get(namespace), self.tenant_of(namespace)
        plan, entry = self._plans.get(tenant), self._entry(tenant, namespace)
        if not (live and plan and entry and owner_uid(live) == plan.spec.tenant_uid):
            self._progress.pop(namespace, None)
            return None
        progress = self._progress.setdefault(namespace, SlotProgress())
        before = str(progress.error), progress.receipt
        progress.limits_being_written = entry.target or {}
        progress.client = MemberQuotaClient(
            self._member.client, self._applier, self._quotas, tenant, namespace, progress.clock
        )
        try:
            delay = await self._step(plan, entry, progress.client)
            progress.error = None
        except TenantryError as error:
            progress.error = error
            raise
        finally:
            progress.client = None
            if (str(progress.error), progress.receipt) != before:
                self.changes.notify(namespace)
        return delay

    async def _step(
        self, plan: TenantPlan, entry: LedgerEntry, client: MemberQuotaClient
    ) -> float | None:
        namespace, progress = client.namespace, self._progress[client.namespace]
        for document in self._quotas.list(namespace):
            if drift.must_be_replaced(RESOURCE_QUOTA, document, {}):
                await self._applier.delete(RESOURCE_QUOTA, document)
                return None
        if entry.target is None:  # The ledger first asks what is enforced and used here.
            if not (progress.receipt and progress.receipt.fence == entry.fence):
                quota = plan.spec.tenant.quota
                progress.receipt = await protocol.survey(client, entry, quota.hard if quota else ())
            return None
        main, _ = quotas = self._cached(plan.name, namespace)
        if protocol.is_in_force(entry, quotas) and entry.is_confirmed_by(progress.receipt):
            return await _check_count(progress, client) if progress.needs_count_check else None

        was_edited = main and (main.is_tampered or progress.status_was_edited)
        if is_tampered := was_edited if main else self._had_quota(plan.name, namespace):
            repair = Change("restored", RESOURCE_QUOTA.kind, namespace, RESTRICTION_NAME)
            self._applier.check_hot_loop(repair)
        result = await protocol.enforce(client, entry)
        if changes := client.changes:
            progress.status_was_edited = False
            if is_tampered or (main and not main.labelled):
                changes[0] = replace(changes[0], action="restored")
            is_repair = changes[0].action == "restored"
            record_tenant_changes(self._member, plan, changes, was_synced=is_repair)
            if is_tampered:
                await self._report_tampering(plan, namespace, progress, main)
        if not isinstance(result, QuotaReceipt):
            return result  # This delay is a timeout. A change of the quota queues it sooner.
        progress.receipt = result
        must_check_count = progress.needs_count_check and result.state == "Enforced"
        return protocol.IDLE_SECONDS if must_check_count else None

    def _had_quota(self, tenant: str, namespace: str) -> bool:
        """Whether the last report shows a quota in this very namespace, so that it was deleted."""
        report = self._reporter.last(self._member.cluster.name, tenant)
        uid = lookup(self._namespaces.get(namespace), ("metadata", "uid"))
        return any(usage.uid == uid and usage.granted for usage in report.namespaces)

    async def _report_tampering(
        self, plan: TenantPlan, namespace: str, progress: SlotProgress, found: LiveQuota | None
    ) -> None:
        if time.monotonic() - progress.tampering_reported_at > _TAMPERING_REPORT_SECONDS:
            progress.tampering_reported_at = time.monotonic()
            record_tampering(self._member, plan, namespace, found.published if found else None)
            status = UsageReportStatus(tampered_at=now())
            await self._reporter.send(self._member.cluster.name, status, plan.name)


async def _check_count(progress: SlotProgress, client: MemberQuotaClient) -> float | None:
    """Once the namespace is idle, have Kubernetes recount it if the quota's count is wrong."""
    if (delay := protocol.IDLE_SECONDS - client.ages().of_admission) > 0:
        return delay
    progress.needs_count_check = False
    await protocol.correct_count(client)
    return 0 if client.changes else None


def _note_main_quota_event(
    progress: SlotProgress, old: Document | None, new: Document | None
) -> None:
    """Record when the quota's limits last changed, or its use last rose. The protocol waits on it.

    The main quota is the permanent one, as opposed to the interim one.
    """
    old_spec, new_spec = (lookup(quota, ("spec", "hard")) for quota in (old, new))
    old_status, new_status = (lookup(quota, ("status", "hard")) for quota in (old, new))
    if new and old_spec == new_spec == old_status != new_status:
        # The quota controller only copies the spec to `status.hard`, so somebody else did this.
        # It will not undo the edit by itself, so backdate the clock to skip the wait for it.
        progress.clock.spec, progress.status_was_edited = float("-inf"), True
    elif lookup(old, ("spec",)) != lookup(new, ("spec",)) or old_status != new_status:
        progress.clock.spec = time.monotonic()
    elif exceeding(used_in(new), used_in(old)):
        progress.clock.admission = time.monotonic()
