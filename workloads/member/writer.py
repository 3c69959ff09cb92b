"""Writing one Workload's objects to a member cluster, in order, and deleting its leftovers.

This runs in the member's worker. Leftovers are objects that the Workload no longer has in its
manifests. The writes go through an `Applier` that impersonates the tenant's deployer, a user that
is bound only in the tenant's namespaces. So a Workload can do only what the member's RBAC, quota
and admission policies allow that tenant.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube import drift
from sync.kube.applier import NOT_OWNED, Applier, ApplyError, Change, StaleCache
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, JOB, full_title, is_terminating, labels_of, name_of
from tenants.labels import WORKLOAD
from workloads.kinds import secrets
from workloads.kinds.manifests import TYPES, is_controller, title
from workloads.plan.objects import JOB_DIGEST, JOB_SPEC


def _trimmed(live: Document) -> Document:
    """What drift and health are judged by. No content is cached, and so no Secret's values."""
    strategy = lookup(live, ("spec", "updateStrategy")) or {}
    return drift.ownership_only(live, [JOB_SPEC]) | {
        "status": live.get("status", {}),
        "updates_itself": strategy.get("type") != "OnDelete"
        and not lookup(strategy, ("rollingUpdate", "partition")),
    }


WATCHED = [
    WatchSpec(type_, selectors={"labelSelector": WORKLOAD}, trim=_trimmed, indexed_by=WORKLOAD)
    for type_ in TYPES.values()
]


@dataclass
class Writer:
    """Serves one reconcile of one Workload, and collects the changes that it makes."""

    applier: Applier
    informers: Mapping[str, Informer]
    namespace: str
    workload: str
    vault: secrets.Vault
    """The values of the Workload's Secrets, by the tokens that stand for them in manifests."""
    changes: list[Change] = field(default_factory=list)

    def live(self, wanted: Document) -> Document | None:
        return self.informers[wanted["kind"]].get(name_of(wanted), self.namespace)

    def leftovers(self, kept: Collection[str] = ()) -> list[tuple[str, Document]]:
        """The Workload's objects whose `Kind/name` is not in `kept`, each with its kind.

        PersistentVolumeClaims are never among them, because only a user may delete data.
        """
        return [
            (kind, live)
            for kind, informer in self.informers.items()
            for live in informer.labelled(self.workload)
            if live["metadata"]["namespace"] == self.namespace
            and kind != CLAIM.kind
            and f"{kind}/{name_of(live)}" not in kept
        ]

    async def converge(self, wanted: Sequence[Document], kept: Collection[str] = ()) -> None:
        """Write what pods need, then the controller that makes the pods, then delete leftovers."""
        for informer in self.informers.values():
            informer.require_synced()
        for stage in (filterfalse(is_controller, wanted), filter(is_controller, wanted)):
            writes = map(self._ensure, stage)
            for failure in filter(None, await asyncio.gather(*writes, return_exceptions=True)):
                raise failure
        for kind, live in self.leftovers({*map(title, wanted), *kept}):
            self._record(await self.applier.delete(TYPES[kind], live))

    async def _ensure(self, wanted: Document) -> None:
        kind = wanted["kind"]
        if live := self.live(wanted):
            owner, subject = labels_of(live)[WORKLOAD], full_title(kind, live)
            # A claim outlives its Workload, and the hub lets only one Workload at a time name it.
            if owner != self.workload and kind != CLAIM.kind:
                message = f"{subject} belongs to the Workload {owner}"
                raise ApplyError(message, reason=NOT_OWNED, subject=subject)
            # A Job's pod template is immutable, so a changed Job is deleted and created again.
            if kind == JOB.kind and lookup(live, JOB_DIGEST) != lookup(wanted, JOB_DIGEST):
                self._record(await self.applier.delete(JOB, live))
                raise StaleCache(f"{subject} has changed, and is being replaced", subject=subject)
            if is_terminating(live):
                message = f"{subject} is being deleted, and will be made again"
                raise StaleCache(message, subject=subject)
        self._record(
            await self.applier.ensure(wanted, adopt=False, reveal=self._with_secret_values)
        )

    def _with_secret_values(self, manifest: Document) -> Document:
        try:
            return secrets.revealed(manifest, self.vault)
        except KeyError:
            subject = full_title(manifest["kind"], manifest)
            message = f"the hub no longer has the values of {subject}; apply the Workload again"
            raise ApplyError(message, reason="SecretValuesMissing", subject=subject) from None

    def _record(self, change: Change | None) -> None:
        if change:
            self.changes.append(change)
