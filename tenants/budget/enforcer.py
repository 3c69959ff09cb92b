"""The controller that keeps the quotas in one member as the ledgers say."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.runtime.controller import Controller
from federation.runtime.tasks import Signal, Subscribers, running
from sync import drift
from sync.applier import Applier, Change
from sync.informer import Informer
from sync.member import Member
from sync.objects import RESOURCE_QUOTA, is_terminating, labels_of
from tenants.accounting import account_for, account_for_tampering
from tenants.budget.door import MemberDoor, QuotaClock
from tenants.budget.protocol import RECOUNT, Live, enforce, enforced
from tenants.budget.quota_object import read_quota
from tenants.kinds.ledger import Entry, QuotaLedger, Receipt, cluster_of, namespace_of, place
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage, Observation, UsageReport
from tenants.labels import FENCE_NAME, TENANT
from tenants.ownership import owner_uid

_WORKERS = 16
"""Also the most quotas that are closed at one time."""
_SECONDS_TO_REOPEN = 2
_ONE_TAMPERING = 10
"""Changes within so many seconds get one audit record, so that a fight cannot flood the log."""


@dataclass
class _Slot:
    clock: QuotaClock = field(default_factory=QuotaClock)
    receipt: Receipt | None = None
    problem: str | None = None
    door: MemberDoor | None = None
    is_forged: bool = False
    tampered_at: float = float("-inf")


class QuotaEnforcer:
    """Its keys are namespaces. The tenant of each is the one that it records as its owner."""

    def __init__(
        self, member: Member, applier: Applier, namespaces: Informer, quotas: Informer
    ) -> None:
        self.news: Subscribers[[str]] = Subscribers()
        """Of a namespace, beyond what a watch on its quota shows."""
        self._member = member
        self._cluster = member.cluster.name
        self._applier = applier
        self._namespaces = namespaces
        self._quotas = quotas
        self._plans = member.hub.view(TenantPlan)
        self._ledgers = member.hub.view(QuotaLedger)
        self._slots: dict[str, _Slot] = {}
        self._read: dict[str, tuple[Document, Live]] = {}
        self._stopping = False
        self._finished = Signal()
        self._controller = Controller(
            "quota", self._reconcile, workers=_WORKERS, cluster=self._cluster
        )

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._ledgers.subscribed(self._ledger_changed))
            stack.enter_context(self._quotas.changes.including(self._quota_changed))
            for informer in (self._quotas, self._namespaces):
                stack.enter_context(informer.state_changes.including(self._resync))
            self._resync()
            async with running(quotas=self._controller.run()):
                try:
                    await asyncio.Future()
                finally:
                    await self._leave_none_closed()

    def consider(self, namespace: str) -> None:
        """It has just become a tenant's, perhaps."""
        slot = self._slots.get(namespace)
        if slot is None or not (slot.door or self._quotas.get(FENCE_NAME, namespace)):
            self._slots.setdefault(namespace, _Slot())
            self._controller.queue.add(namespace)

    def awaited(self, plan: TenantPlan, namespace: str) -> str | None:
        """What a namespace's quota still lacks, if anything."""
        ledger, entry = self._ledgers.get(plan.name), self._entry(plan.name, namespace)
        if ledger and entry and ledger.spec.plan_generation >= plan.metadata.generation:
            if enforced(entry, self._live(plan.name, namespace)):
                return None
            return f"ResourceQuota {namespace}/{FENCE_NAME} awaits the quota controller"
        return f"ResourceQuota {namespace}/{FENCE_NAME} awaits its share of the budget"

    def problem(self, namespace: str) -> str | None:
        slot = self._slots.get(namespace)
        return self._quotas.problem or (slot.problem if slot else None)

    def is_closed(self, tenant: str, namespace: str) -> bool:
        live = self._live(tenant, namespace)
        return bool(live and live.is_closed and self._entry(tenant, namespace))

    def measured(
        self, tenant: str, usage: NamespaceUsage, last: NamespaceUsage | None
    ) -> NamespaceUsage:
        """With what the quota grants and counts. The moment of a change is not worth reporting."""
        live, entry = self._live(tenant, usage.name), self._entry(tenant, usage.name)
        slot = self._slots.get(usage.name)
        receipt = entry and (
            enforced(entry, live) or (slot and slot.receipt) or (last and last.receipt)
        )
        if live is None:
            return usage.but(receipt=receipt or None)
        granted, used = (
            {name: amount for name, amount in amounts.items() if name != RECOUNT}
            for amounts in (live.published, live.used)
        )
        if last and entry and entry.target and (live.is_closed or not live.is_published):
            granted = last.granted or granted
        return usage.but(granted=granted, used=used, receipt=receipt or None)

    def _live(self, tenant: str, namespace: str) -> Live | None:
        document = self._quotas.get(FENCE_NAME, namespace)
        if document is None:
            return None
        known = self._read.get(namespace)
        if known is None or known[0] is not document:
            known = self._read[namespace] = document, read_quota(tenant, document)
        return known[1]

    def _entry(self, tenant: str, namespace: str) -> Entry | None:
        """Only if the ledger and the plan agree that this slot is to have a quota."""
        plan, ledger, cluster = (
            self._plans.get(tenant),
            self._ledgers.get(tenant),
            self._member.cluster,
        )
        assignment = plan.spec.assignment(cluster) if plan else None
        if not (plan and ledger and assignment and plan.spec.has_quota_on(cluster.name)):
            return None
        books = ledger.spec
        is_current = books.tenant_uid == plan.spec.tenant_uid and namespace in assignment.slots
        if not is_current or books.clusters.get(cluster.name) != cluster.metadata.uid:
            return None
        return books.entries.get(place(cluster.name, namespace))

    def _resync(self) -> None:
        for ledger in self._ledgers.list():
            self._ledger_changed(None, ledger, bulk=True)

    def _ledger_changed(
        self, old: QuotaLedger | None, new: QuotaLedger | None, *, bulk: bool = False
    ) -> None:
        before, after = (each.spec.entries if each else {} for each in (old, new))
        follows_a_plan = not (old and new) or old.spec.plan_generation != new.spec.plan_generation
        for where in before.keys() | after.keys():
            if cluster_of(where) != self._cluster:
                continue
            namespace, was, is_ = namespace_of(where), before.get(where), after.get(where)
            if follows_a_plan and (old or self._quotas.get(FENCE_NAME, namespace)):
                self.news.notify(namespace)
            has_moved = follows_a_plan or not (was and is_ and was.fence == is_.fence)
            if has_moved and self._namespaces.get(namespace):
                self._controller.queue.add(namespace, bulk=bulk)

    def _quota_changed(self, old: Document | None, new: Document | None) -> None:
        namespace = (new or old or {})["metadata"]["namespace"]
        if new is None:
            self._read.pop(namespace, None)
        if slot := self._slots.get(namespace):

            def differs(*path: str) -> bool:
                return bool(lookup(old, path) != lookup(new, path))

            if _has_a_forged_status(old, new):
                slot.clock.spec, slot.is_forged = float("-inf"), True
            elif differs("spec") or differs("status", "hard"):
                slot.clock.spec = time.monotonic()
            elif differs("status", "used"):
                slot.clock.use = time.monotonic()
            if new and slot.door:
                slot.door.tell(new)
        self._controller.queue.add(namespace)

    async def _leave_none_closed(self) -> None:
        self._stopping = True
        deadline = time.monotonic() + _SECONDS_TO_REOPEN
        while (
            any(it.door for it in self._slots.values())
            and (left := deadline - time.monotonic()) > 0
        ):
            await self._finished.wait(left)

    async def _reconcile(self, namespace: str) -> float | None:
        if self._stopping or self._quotas.problem or self._namespaces.problem:
            return None
        live = self._namespaces.get(namespace)
        tenant = labels_of(live).get(TENANT, "") if live and not is_terminating(live) else ""
        plan, entry = self._plans.get(tenant), self._entry(tenant, namespace)
        if not (live and plan and entry and owner_uid(live) == plan.spec.tenant_uid):
            self._slots.pop(namespace, None)
            return None
        slot = self._slots.setdefault(namespace, _Slot())
        problem = slot.problem
        try:
            delay = await self._step(plan, namespace, slot, entry)
            slot.problem = None
        except TenantryError as error:
            slot.problem = str(error)
            raise
        finally:
            slot.door = None
            self._finished.notify()
            if slot.problem != problem:
                self.news.notify(namespace)
        return delay

    async def _step(
        self, plan: TenantPlan, namespace: str, slot: _Slot, entry: Entry
    ) -> float | None:
        tenant, document = plan.name, self._quotas.get(FENCE_NAME, namespace)
        if document and drift.must_be_replaced(RESOURCE_QUOTA, document, {}):
            await self._applier.delete(RESOURCE_QUOTA, document)
            return None
        live = self._live(tenant, namespace)
        if receipt := enforced(entry, live):
            slot.receipt = receipt
            return None
        if entry.target is None and slot.receipt and slot.receipt.fence == entry.fence:
            return None

        is_tampered = (
            (live.is_tampered or slot.is_forged) if live else self._had_quota(tenant, namespace)
        )
        if is_tampered:
            self._applier.refuse_a_fight(
                Change("restored", RESOURCE_QUOTA.kind, namespace, FENCE_NAME)
            )
        quota = plan.spec.tenant.quota
        slot.door = MemberDoor(
            self._member.client,
            self._applier,
            self._quotas,
            tenant=tenant,
            namespace=namespace,
            resources=list(entry.target or (quota.hard if quota else ())),
            entry=lambda: self._entry(tenant, namespace) or entry,
            clock=slot.clock,
        )
        outcome = await enforce(slot.door)
        if changes := slot.door.changes:
            slot.is_forged = False
            if is_tampered or (live and not live.labelled):
                changes[0] = replace(changes[0], action="restored")
            account_for(self._member, plan, changes, was_synced=changes[0].action == "restored")
            if is_tampered and time.monotonic() - slot.tampered_at > _ONE_TAMPERING:
                slot.tampered_at = time.monotonic()
                await self._report_tampering(plan, namespace, live)
        if isinstance(outcome, Receipt):
            slot.receipt = outcome
        if isinstance(outcome, Receipt) or (live and changes):
            self.news.notify(namespace)
        # What the member does next wakes it sooner, so a delay is only for when nothing comes.
        return None if isinstance(outcome, Receipt) else outcome

    def _had_quota(self, tenant: str, namespace: str) -> bool:
        report = self._member.hub.view(UsageReport).get(self._cluster, tenant)
        uid = lookup(self._namespaces.get(namespace), ("metadata", "uid"))
        return any(
            it.uid == uid and it.granted for it in (report.status.namespaces if report else ())
        )

    async def _report_tampering(self, plan: TenantPlan, namespace: str, found: Live | None) -> None:
        account_for_tampering(self._member, plan, namespace, found.published if found else None)
        await self._member.hub.report(
            UsageReport, self._cluster, Observation(tampered_at=now()), plan.name
        )


def _has_a_forged_status(old: Document | None, new: Document | None) -> bool:
    """The member's controller only ever copies the spec there."""
    specs, limits = (
        [lookup(it, (part, "hard")) for it in (old, new)] for part in ("spec", "status")
    )
    return bool(new and specs[0] == specs[1] == limits[0] != limits[1])
