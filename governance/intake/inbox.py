"""Storing the violations that senders report, each once however often it comes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import structlog

from federation.errors import Invalid, quoted, some
from federation.kinds.audit import AuditRecord
from federation.model.base import Document, digest
from federation.model.resource import Claim
from federation.model.validation import validated
from federation.store import layout, writes
from federation.store.store import MAX_WRITES, Store, retry_on_conflict
from federation.store.writes import Write
from governance.hub import metrics
from governance.hub.pacing import Pace
from governance.kinds.violation import SEVERITIES, Full, Violation, require_room
from tenants.kinds.tenant_namespace import TenantNamespace

log = structlog.get_logger()


@dataclass(frozen=True)
class Delivery:
    identity: Any
    """The same each time that this breach is reported, also when it is over."""
    spec: Document


@dataclass(frozen=True)
class Fate:
    result: Literal["stored", "duplicate", "rejected", "overflow"]
    cause: str = ""


class Inbox:
    def __init__(self, store: Store, source: str) -> None:
        self._store = store
        self._source = source
        self._violations = store.view(Violation)
        self._pace = Pace()

    async def take(self, deliveries: Sequence[Delivery], actor: str) -> list[Fate]:
        """Returns once all that can be stored is in etcd, the most severe first."""
        await self._store.catch_up()
        fates: dict[int, Fate] = {}
        order = sorted(range(len(deliveries)), key=lambda at: _rank(deliveries[at]))
        for first in range(0, len(order), MAX_WRITES - 1):
            chunk = order[first : first + MAX_WRITES - 1]
            fates |= zip(
                chunk, await self._save([deliveries[at] for at in chunk], actor), strict=True
            )
        for result, count in Counter(each.result for each in fates.values()).items():
            metrics.RECEIVED.labels(self._source, result).inc(count)
        if causes := sorted({each.cause for each in fates.values() if each.cause}):
            log.warning(
                "violations are not stored", source=self._source, error=some(causes, 3, "; ")
            )
        return [fates[at] for at in range(len(deliveries))]

    @retry_on_conflict
    async def _save(self, deliveries: Sequence[Delivery], actor: str) -> list[Fate]:
        batch: dict[tuple[str, str], Write[Violation]] = {}
        async with self._pace.deciding():
            held = Counter(entry.key[0] for entry in self._violations.entries())
            fates = [self._admit(each, batch, held) for each in deliveries]
        if batch:
            # One record for all of them, or a storm would push everything else out of the log.
            detail = f"from {self._source}: {some(['/'.join(key) for key in batch], 12)}"
            record = AuditRecord.of(next(iter(batch.values())).after, "report", detail, actor=actor)
            await self._store.commit(*batch.values(), writes.create(record))
        return fates

    def _admit(
        self, delivery: Delivery, batch: dict[tuple[str, str], Write[Violation]], held: Counter[str]
    ) -> Fate:
        name = f"{self._source}-{digest(delivery.identity)}"
        try:
            new = validated(Violation, {"metadata": {"name": name}, "spec": delivery.spec})
        except Invalid as error:
            return Fate("rejected", "; ".join(str(it).removeprefix("spec.") for it in error.causes))
        target = new.spec.target
        if (tenant := self._holder(target.namespace)) is None or not target.belongs_to(
            tenant, self._store
        ):
            place = f"{quoted(target.namespace)} on a cluster {quoted(target.cluster)}"
            return Fate("rejected", f"no tenant has a namespace {place}")
        stored, pending = self._violations.get(name, tenant), batch.get((tenant, name))
        if known := pending.after if pending else stored:
            # The end is final, since a copy of the beginning can come after it.
            spec = known.spec.but(resolved=new.spec.resolved)
            if known.status.state == "Unmatched":
                spec = spec.but(value=new.spec.value)  # It may meet a policy's condition now.
            if known.spec.resolved or spec == known.spec:
                return Fate("duplicate")
            batch[tenant, name] = writes.save(
                stored, known.but(spec=spec).defaulted(known, self._store)
            )
            return Fate("stored")
        try:
            require_room(new.spec.severity, held[tenant], held.total())
        except Full as error:
            return Fate("overflow", str(error))
        held[tenant] += 1
        batch[tenant, name] = writes.create(
            new.with_metadata(namespace=tenant).defaulted(None, self._store)
        )
        return Fate("stored")

    def _holder(self, namespace: str) -> str | None:
        """The tenant, by the hub's own claims. What the sender says of that is never read."""
        claim = layout.claim_key(Claim("namespace", namespace, ""))
        kind, _, name = self._store.cache.claims.get(claim, "").partition(" ")
        if kind != TenantNamespace.kind.name:
            return name.strip('"') or None
        requests = self._store.view(TenantNamespace).entries()
        return next((it.key[0] for it in requests if it.key[1] == namespace), None)


def _rank(delivery: Delivery) -> tuple[int, bool]:
    """An end goes before its beginning, which is then never in force."""
    severity = delivery.spec.get("severity")
    urgency = SEVERITIES.index(severity) if severity in SEVERITIES else len(SEVERITIES)
    return urgency, not delivery.spec.get("resolved")
