"""The controller that keeps the quotas in one member as the ledgers say."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import Amounts, exceeding, highest, lowest, parse_amounts
from federation.runtime.controller import Controller
from federation.runtime.tasks import Signal, Subscribers, running
from sync.kube import drift
from sync.kube.applier import Applier, Change
from sync.kube.informer import Informer
from sync.kube.objects import RESOURCE_QUOTA, is_terminating, labels_of, name_of
from sync.runtime.member import Member
from tenants.budget.member.quota_client import MemberQuotaClient, QuotaClock
from tenants.budget.member.replacements import Replacements
from tenants.budget.plan import protocol
from tenants.budget.plan.extended import caps_on_unbudgeted
from tenants.budget.plan.protocol import RECOUNT, Live, Quotas, is_in_force
from tenants.budget.plan.quota_object import read_quota
from tenants.kinds.ledger import (
    LedgerEntry,
    QuotaLedger,
    QuotaReceipt,
    cluster_of,
    namespace_of,
    place,
)
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage, UsageReport, UsageReportStatus
from tenants.labels import FENCE_NAME, OUR_QUOTAS, TENANT
from tenants.member.accounting import account_for, account_for_tampering
from tenants.plan.ownership import owner_uid

_WORKERS = 16
_SECONDS_TO_FINISH = 2
_DOUBT_SECONDS = 0.2
_ONE_TAMPERING = 10
"""Changes within so many seconds get one audit record, so that a fight cannot flood the log."""


@dataclass
class _Slot:
    clock: QuotaClock = field(default_factory=QuotaClock)
    receipt: QuotaReceipt | None = None
    problem: str | None = None
    client: MemberQuotaClient | None = None
    """Set during a step."""
    limits_being_written: Amounts = field(default_factory=dict)
    """Those of the step, which the ledger may have raised again since it began."""
    count_is_doubted: bool = False
    is_forged: bool = False
    tampered_at: float = float("-inf")


class QuotaEnforcer:
    """Its keys are namespaces. The tenant of each is the one that it records as its owner."""

    def __init__(
        self,
        member: Member,
        applier: Applier,
        namespaces: Informer,
        quotas: Informer,
        replacements: Replacements,
    ) -> None:
        self.news: Subscribers[[str]] = Subscribers()
        """Of a namespace, beyond what a watch on its quota shows."""
        self._member = member
        self._cluster = member.cluster.name
        self._applier = applier
        self._namespaces = namespaces
        self._quotas = quotas
        self._replacements = replacements
        self._plans = member.hub.view(TenantPlan)
        self._ledgers = member.hub.view(QuotaLedger)
        self._slots: dict[str, _Slot] = {}
        self._read: dict[tuple[str, str], tuple[Document, Live]] = {}
        self._stopping = False
        self._finished = Signal()
        self._controller = Controller(
            "quota", self._reconcile, workers=_WORKERS, cluster=self._cluster
        )

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._ledgers.subscribed(self._ledger_changed))
            stack.enter_context(self._quotas.changes.subscribed(self._quota_changed))
            for informer in (self._quotas, self._namespaces):
                stack.enter_context(informer.state_changes.subscribed(self._resync))
            self._resync()
            async with running(quotas=self._controller.run()):
                try:
                    await asyncio.Future()
                finally:
                    await self._finish_steps()

    def consider(self, namespace: str) -> None:
        """Queue this namespace if it has no quota yet, or is not tracked."""
        slot = self._slots.get(namespace)
        if slot is None or not (slot.client or self._quotas.get(FENCE_NAME, namespace)):
            self._slots.setdefault(namespace, _Slot())
            self._controller.queue.add(namespace)

    def pods_changed(self, namespace: str) -> None:
        """The caps on resources that the budget omits follow the pods."""
        slot = self._slots.get(namespace)
        if slot and not slot.client and self.is_changing(namespace):
            self._controller.queue.add(namespace)

    def note_admission(self, namespace: str) -> None:
        """The webhook has let a request through, so the namespace is about to be busy."""
        if slot := self._slots.get(namespace):
            slot.clock.admission = time.monotonic()

    def tenant_of(self, namespace: str) -> str:
        live = self._namespaces.get(namespace)
        return labels_of(live).get(TENANT, "") if live and not is_terminating(live) else ""

    def is_changing(self, namespace: str) -> bool:
        """Whether its quota has yet to follow the ledger, and is about to."""
        tenant, slot = self.tenant_of(namespace), self._slots.get(namespace)
        entry = self._entry(tenant, namespace)
        if entry is None or (slot and slot.receipt and slot.receipt.state == "Stalled"):
            return False
        return not is_in_force(entry, self._cached(tenant, namespace))

    def limits_being_written(self, namespace: str) -> Amounts:
        slot = self._slots.get(namespace)
        return slot.limits_being_written if slot and slot.client else {}

    def is_busy_with(self, namespaces: Iterable[str]) -> bool:
        return any((slot := self._slots.get(name)) and slot.client for name in namespaces)

    def awaited(self, plan: TenantPlan, namespace: str) -> str | None:
        """What a namespace's quota still lacks, if anything."""
        ledger, entry = self._ledgers.get(plan.name), self._entry(plan.name, namespace)
        if ledger and entry and ledger.spec.plan_generation >= plan.metadata.generation:
            if is_in_force(entry, self._cached(plan.name, namespace)):
                return None
            return f"ResourceQuota {namespace}/{FENCE_NAME} awaits the quota controller"
        return f"ResourceQuota {namespace}/{FENCE_NAME} awaits its share of the budget"

    def problem(self, namespace: str) -> str | None:
        slot = self._slots.get(namespace)
        return self._quotas.problem or (slot.problem if slot else None)

    def has_interim(self, tenant: str, namespace: str) -> bool:
        interim = self._cached(tenant, namespace).interim
        return bool(interim and interim.is_published and self._entry(tenant, namespace))

    def granted_and_used(self, namespace: str) -> tuple[Amounts, Amounts]:
        """What admission enforces, and what it has counted."""
        main, interim = self._cached(self.tenant_of(namespace), namespace)
        if main is None:
            return {}, {}
        granted = main.published | lowest(main.published, interim.published if interim else {})
        used = highest(main.used, interim.used if interim else {})
        return _without_recount(granted), _without_recount(used)

    def measured(
        self, tenant: str, usage: NamespaceUsage, last: NamespaceUsage | None
    ) -> NamespaceUsage:
        """With what the quota grants and counts, and how far it has followed the ledger."""
        entry, slot = self._entry(tenant, usage.name), self._slots.get(usage.name)
        receipt = (slot.receipt if slot else None) or (last.receipt if last else None)
        if entry and not _confirms(receipt, entry) and not entry.draining:
            is_enforced = is_in_force(entry, self._cached(tenant, usage.name))
            receipt = QuotaReceipt(fence=entry.fence, state="Enforced") if is_enforced else receipt
        granted, used = self.granted_and_used(usage.name)
        level = {
            name: it for name, it in self._replacements.level(usage.name).items() if name in granted
        }
        return usage.but(
            granted=granted,
            used=used,
            kept=exceeding(level, used),
            receipt=receipt if entry else None,
        )

    def _cached(self, tenant: str, namespace: str) -> Quotas:
        return Quotas(*(self._live(tenant, namespace, name) for name in OUR_QUOTAS))

    def _live(self, tenant: str, namespace: str, name: str) -> Live | None:
        if (document := self._quotas.get(name, namespace)) is None:
            return None
        known = self._read.get((namespace, name))
        if known is None or known[0] is not document:
            known = self._read[namespace, name] = document, read_quota(tenant, document)
        return known[1]

    def _entry(self, tenant: str, namespace: str) -> LedgerEntry | None:
        """Only if the ledger and the plan agree that this slot is to have a quota."""
        plan, ledger = self._plans.get(tenant), self._ledgers.get(tenant)
        cluster = self._member.cluster
        assignment = plan.spec.assignment(cluster) if plan else None
        if not (plan and ledger and assignment and plan.spec.has_quota_on(cluster.name)):
            return None
        books = ledger.spec
        is_current = books.tenant_uid == plan.spec.tenant_uid and namespace in assignment.slots
        if not is_current or books.clusters.get(cluster.name) != cluster.metadata.uid:
            return None
        entry = books.entries.get(place(cluster.name, namespace))
        if entry is None or entry.target is None:
            return entry
        main = self._live(tenant, namespace, FENCE_NAME)
        enforced = main.terms.hard if main else {}
        in_use = self._replacements.level(namespace) if self._replacements.is_current else enforced
        caps = caps_on_unbudgeted(entry.target, in_use, enforced)
        return entry.but(target=entry.target | caps) if caps else entry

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
            if is_ and is_.available is not None and not (was and was.available == is_.available):
                self._doubt_count(namespace)
            has_moved = follows_a_plan or not (was and is_ and was.fence == is_.fence)
            if has_moved and self._namespaces.get(namespace):
                self._controller.queue.add(namespace, bulk=bulk)

    def _doubt_count(self, namespace: str) -> None:
        """A request is waiting, perhaps because of a count that is too high."""
        if slot := self._slots.get(namespace):
            slot.count_is_doubted = True
            self._controller.queue.add_after(namespace, _DOUBT_SECONDS)

    def _quota_changed(self, old: Document | None, new: Document | None) -> None:
        document = new or old or {}
        namespace = document["metadata"]["namespace"]
        if new is None:
            self._read.pop((namespace, name_of(document)), None)
        if slot := self._slots.get(namespace):

            def differs(*path: str) -> bool:
                return bool(lookup(old, path) != lookup(new, path))

            if name_of(document) != FENCE_NAME:
                slot.count_is_doubted = True  # A request can be charged to one, and fail the other.
            elif _has_a_forged_status(old, new):
                slot.clock.spec, slot.is_forged = float("-inf"), True
            elif differs("spec") or differs("status", "hard"):
                slot.clock.spec = time.monotonic()
            elif exceeding(_used(new), _used(old)):
                slot.clock.admission = time.monotonic()
            if slot.client:
                slot.client.tell(new)
        self._controller.queue.add(namespace)

    async def _finish_steps(self) -> None:
        """So that a worker which is stopped leaves no interim quota behind."""
        self._stopping = True
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        while (
            any(it.client for it in self._slots.values())
            and (left := deadline - time.monotonic()) > 0
        ):
            await self._finished.wait(left)

    async def _reconcile(self, namespace: str) -> float | None:
        if self._stopping or self._quotas.problem or self._namespaces.problem:
            return None
        live, tenant = self._namespaces.get(namespace), self.tenant_of(namespace)
        plan, entry = self._plans.get(tenant), self._entry(tenant, namespace)
        if not (live and plan and entry and owner_uid(live) == plan.spec.tenant_uid):
            self._slots.pop(namespace, None)
            return None
        slot = self._slots.setdefault(namespace, _Slot())
        before, slot.limits_being_written = (slot.problem, slot.receipt), entry.target or {}
        slot.client = MemberQuotaClient(
            self._member.client,
            self._applier,
            self._quotas,
            tenant=tenant,
            namespace=namespace,
            clock=slot.clock,
        )
        try:
            delay = await self._step(plan, namespace, slot, slot.client, entry)
            slot.problem = None
        except TenantryError as error:
            slot.problem = str(error)
            raise
        finally:
            slot.client = None
            self._finished.notify()
            if (slot.problem, slot.receipt) != before:
                self.news.notify(namespace)
        return delay

    async def _step(
        self,
        plan: TenantPlan,
        namespace: str,
        slot: _Slot,
        client: MemberQuotaClient,
        entry: LedgerEntry,
    ) -> float | None:
        for document in list(self._quotas.list(namespace)):
            if drift.must_be_replaced(RESOURCE_QUOTA, document, {}):
                await self._applier.delete(RESOURCE_QUOTA, document)
                return None
        if entry.target is None:
            if not (slot.receipt and slot.receipt.fence == entry.fence):
                quota = plan.spec.tenant.quota
                slot.receipt = await protocol.survey(client, entry, quota.hard if quota else ())
            return None
        main, _ = quotas = self._cached(plan.name, namespace)
        if main and is_in_force(entry, quotas) and _confirms(slot.receipt, entry):
            return await self._check_count(slot, client) if slot.count_is_doubted else None

        is_tampered = (
            (main.is_tampered or slot.is_forged) if main else self._had_quota(plan.name, namespace)
        )
        if is_tampered:
            self._applier.refuse_a_fight(
                Change("restored", RESOURCE_QUOTA.kind, namespace, FENCE_NAME)
            )
        outcome = await protocol.enforce(client, entry)
        if changes := client.changes:
            slot.is_forged = False
            if is_tampered or (main and not main.labelled):
                changes[0] = replace(changes[0], action="restored")
            account_for(self._member, plan, changes, was_synced=changes[0].action == "restored")
            if is_tampered and time.monotonic() - slot.tampered_at > _ONE_TAMPERING:
                slot.tampered_at = time.monotonic()
                await self._report_tampering(plan, namespace, main)
        if isinstance(outcome, QuotaReceipt):
            slot.receipt = outcome
            return protocol.IDLE if slot.count_is_doubted and outcome.state == "Enforced" else None
        # What the member does next wakes it sooner, so a delay is only for when nothing comes.
        return outcome

    async def _check_count(self, slot: _Slot, client: MemberQuotaClient) -> float | None:
        if (delay := protocol.IDLE - client.ages().of_admission) > 0:
            return delay
        slot.count_is_doubted = False
        await protocol.correct_count(client)
        return 0 if client.changes else None

    def _had_quota(self, tenant: str, namespace: str) -> bool:
        report = self._member.hub.view(UsageReport).get(self._cluster, tenant)
        uid = lookup(self._namespaces.get(namespace), ("metadata", "uid"))
        return any(
            it.uid == uid and it.granted for it in (report.status.namespaces if report else ())
        )

    async def _report_tampering(self, plan: TenantPlan, namespace: str, found: Live | None) -> None:
        account_for_tampering(self._member, plan, namespace, found.published if found else None)
        await self._member.hub.report(
            UsageReport, self._cluster, UsageReportStatus(tampered_at=now()), plan.name
        )


def _confirms(receipt: QuotaReceipt | None, entry: LedgerEntry) -> bool:
    return receipt is not None and (receipt.fence, receipt.state) == (entry.fence, "Enforced")


def _used(quota: Document | None) -> Amounts:
    return parse_amounts(lookup(quota, ("status", "used")))


def _without_recount(amounts: Amounts) -> Amounts:
    return {name: amount for name, amount in amounts.items() if name != RECOUNT}


def _has_a_forged_status(old: Document | None, new: Document | None) -> bool:
    """The member's controller only ever copies the spec there."""
    specs, limits = (
        [lookup(it, (part, "hard")) for it in (old, new)] for part in ("spec", "status")
    )
    return bool(new and specs[0] == specs[1] == limits[0] != limits[1])
