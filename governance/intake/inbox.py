"""Storing the Violations that Alertmanager and NATS deliver to the hub.

A Violation reports that a tenant's pod breaches an SLO. Both sources deliver at least once and in
any order. A Violation is named after a digest of the breach's identity, so a repeated delivery
finds the stored object. The tenant is the owner of the target namespace according to the hub,
whatever the sender says.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import structlog

from federation.errors import Invalid, quoted, some
from federation.kinds.audit import AuditRecord
from federation.model.base import Document, digest
from federation.model.index import Key
from federation.model.resource import Claim
from federation.model.validation import validated
from federation.store import layout, writes
from federation.store.store import MAX_WRITES, Store, retry_on_conflict
from federation.store.writes import Write
from governance.hub import metrics
from governance.hub.pacing import CpuPacer
from governance.kinds.violation import SEVERITIES, TooManyViolations, Violation, require_capacity
from tenants.kinds.tenant_namespace import TenantNamespace

log = structlog.get_logger()


@dataclass(frozen=True)
class Delivery:
    identity: Any
    """A value that is the same in every report of this breach, including that of its end."""
    spec: Document


@dataclass(frozen=True)
class IntakeResult:
    outcome: Literal["stored", "duplicate", "rejected", "overflow"]
    cause: str = ""
    """Why it was rejected, or did not fit."""


_Batch = dict[Key, Write[Violation]]


class Inbox:
    def __init__(self, store: Store, source: str) -> None:
        self._store = store
        self._source = source
        self._violations = store.view(Violation)
        self._pacer = CpuPacer()

    async def save(self, deliveries: Sequence[Delivery], actor: str) -> list[IntakeResult]:
        """Store each valid delivery that there is room for. Returns one result per delivery."""
        await self._store.catch_up()
        results: dict[int, IntakeResult] = {}
        order = sorted(range(len(deliveries)), key=lambda index: _rank(deliveries[index]))
        for first in range(0, len(order), MAX_WRITES - 1):
            chunk = order[first : first + MAX_WRITES - 1]
            saved = await self._save_batch([deliveries[index] for index in chunk], actor)
            results |= zip(chunk, saved, strict=True)
        for outcome, count in Counter(result.outcome for result in results.values()).items():
            metrics.RECEIVED.labels(self._source, outcome).inc(count)
        if causes := sorted({result.cause for result in results.values() if result.cause}):
            summary = some(causes, 3, "; ")
            log.warning("violations are not stored", source=self._source, error=summary)
        return [results[index] for index in range(len(deliveries))]

    @retry_on_conflict
    async def _save_batch(self, deliveries: Sequence[Delivery], actor: str) -> list[IntakeResult]:
        batch: _Batch = {}
        async with self._pacer.paced():
            counts = Counter(tenant for tenant, _ in self._violations.list_keys())
            results = [self._add_to_batch(delivery, batch, counts) for delivery in deliveries]
        if batch:
            # One audit record for the batch, or a storm would push all else out of the audit log.
            detail = f"from {self._source}: {some(['/'.join(key) for key in batch], 12)}"
            record = AuditRecord.of(next(iter(batch.values())).after, "report", detail, actor=actor)
            await self._store.commit(*batch.values(), writes.create(record))
        return results

    def _add_to_batch(
        self, delivery: Delivery, batch: _Batch, counts: Counter[str]
    ) -> IntakeResult:
        name = f"{self._source}-{digest(delivery.identity)}"
        try:
            new = validated(Violation, {"metadata": {"name": name}, "spec": delivery.spec})
        except Invalid as error:
            causes = (str(cause).removeprefix("spec.") for cause in error.causes)
            return IntakeResult("rejected", "; ".join(causes))
        target, tenant = new.spec.target, self._owner_of(new.spec.target.namespace)
        if tenant is None or not target.belongs_to(tenant, self._store):
            place = f"{quoted(target.namespace)} on a cluster {quoted(target.cluster)}"
            return IntakeResult("rejected", f"no tenant has a namespace {place}")
        stored, pending = self._violations.get(name, tenant), batch.get((tenant, name))
        if known := pending.after if pending else stored:
            # Resolving is final, since a repeat of the first report can arrive after it.
            spec = known.spec.but(resolved=new.spec.resolved)
            if known.status.state == "Unmatched":
                spec = spec.but(value=new.spec.value)  # It may meet a policy's condition now.
            if known.spec.resolved or spec == known.spec:
                return IntakeResult("duplicate")
            updated = known.but(spec=spec).defaulted(known, self._store)
            batch[tenant, name] = writes.save(stored, updated)
            return IntakeResult("stored")
        try:
            require_capacity(new.spec.severity, counts[tenant], counts.total())
        except TooManyViolations as error:
            return IntakeResult("overflow", str(error))
        counts[tenant] += 1
        created = new.with_metadata(namespace=tenant).defaulted(None, self._store)
        batch[tenant, name] = writes.create(created)
        return IntakeResult("stored")

    def _owner_of(self, namespace: str) -> str | None:
        """The tenant that owns this namespace name, itself or through a TenantNamespace.

        The store keeps a claim for each name in use, which names its holder as `Kind "name"`.
        """
        claim = layout.claim_key(Claim("namespace", namespace, ""))
        kind, _, name = self._store.cache.claims.get(claim, "").partition(" ")
        if kind != TenantNamespace.kind.name:
            return name.strip('"') or None
        requests = self._store.view(TenantNamespace).list_keys()
        return next((tenant for tenant, requested in requests if requested == namespace), None)


def _rank(delivery: Delivery) -> tuple[int, bool]:
    """The most severe first. A breach's end goes before its start, so that it is not acted on."""
    severity = delivery.spec.get("severity")
    urgency = SEVERITIES.index(severity) if severity in SEVERITIES else len(SEVERITIES)
    return urgency, not delivery.spec.get("resolved")
