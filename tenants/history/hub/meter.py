"""The hub controller that follows the usage reports, and stores their integral over time."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace

import structlog

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.quantity import ZERO, Amounts, highest
from federation.model.quota_names import canonical
from federation.store.store import Store
from tenants.history.hub.archive import Archive
from tenants.history.plan.buckets import Meterpoint, Rate, Stretch
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.report import ALWAYS_METERED, UsageReport
from tenants.kinds.retained_usage import RetainedNamespaceUsage, RetainedUsage
from tenants.kinds.tenant import Tenant

_INTERVAL = 60
_LAST_WRITE_TIMEOUT = 3

_Labels = dict[str, str]

log = structlog.get_logger()


def milliseconds() -> int:
    return time.time_ns() // 1_000_000


class Meter:
    """What it has not stored when it is killed becomes a gap, as does the time that it is down."""

    def __init__(self, store: Store) -> None:
        self.archive = Archive(store.etcd)
        self._store = store
        self._reports = store.view(UsageReport)
        self._running: dict[tuple[str, str], tuple[int, dict[Meterpoint, Rate]]] = {}
        """By tenant and cluster: since when, and at what rates."""
        self._ended: list[Stretch] = []
        self._retained: dict[str, dict[str, list[RetainedNamespaceUsage]]] = {}
        """What deleted tenants have left running, by cluster and tenant."""

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._running.clear)
            stack.callback(self._ended.clear)
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._store.view(Tenant).subscribed(self._tenant_changed))
            stack.enter_context(self._store.view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(self._store.view(RetainedUsage).subscribed(self._retained_changed))
            stack.callback(self._retained.clear)
            for retained in self._store.view(RetainedUsage).list():
                self._retained_changed(None, retained)
            for report in self._reports.list():
                self._reread(report.tenant, report.name)
            await self._note_the_gap()
            try:
                while True:
                    await self._try_to_save()
                    await asyncio.sleep(_INTERVAL)
            finally:
                await self._try_to_save(_LAST_WRITE_TIMEOUT)

    def unsaved(self, now: int, tenants: Collection[str] | None = None) -> list[Stretch]:
        """Of these tenants, or of all."""
        ended = [it for it in self._ended if tenants is None or it.point.tenant in tenants]
        running = [key for key in self._running if tenants is None or key[0] in tenants]
        return [*ended, *(each for key in running for each in self._so_far(key, now))]

    async def _note_the_gap(self) -> None:
        started = dict(self._running)
        while True:
            try:
                through = await self.archive.through()
                break
            except TenantryError as error:
                log.warning("cannot read the usage history", error=str(error))
                await asyncio.sleep(1)
        for (tenant, cluster), (since, rates) in started.items():
            report = self._reports.get(cluster, tenant) or self._store.view(RetainedUsage).get(
                cluster
            )
            born = report.metadata.creation_timestamp if report else None
            start = max(through or since, int(born.timestamp()) * 1000 if born else 0)
            if start < since:
                self._ended += [
                    Stretch(point, replace(rate, is_estimate=True), start, since)
                    for point, rate in rates.items()
                ]

    async def _try_to_save(self, timeout: float | None = None) -> None:
        now = milliseconds()
        for key, (since, rates) in self._running.items():
            self._ended += self._so_far(key, now)
            self._running[key] = max(since, now), rates
        batch = list(self._ended)
        try:
            async with asyncio.timeout(timeout):
                await self.archive.add(batch, now)
                del self._ended[: len(batch)]
                await self.archive.drop_old(now)
        except (TenantryError, TimeoutError) as error:
            log.warning("cannot store the usage history", error=str(error) or "timed out")

    def _report_changed(self, old: UsageReport | None, new: UsageReport | None) -> None:
        if report := new or old:
            self._reread(report.tenant, report.name)

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if (
            old
            and new
            and (old.metadata.labels, old.spec.namespaces)
            != (new.metadata.labels, new.spec.namespaces)
        ):
            for report in self._reports.list(new.name):
                self._reread(new.name, report.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old and not (
            new and (old.spec.prices, old.status.ready) == (new.spec.prices, new.status.ready)
        ):
            for tenant in [tenant for tenant, cluster in self._running if cluster == old.name]:
                self._reread(tenant, old.name)

    def _retained_changed(self, old: RetainedUsage | None, new: RetainedUsage | None) -> None:
        if (changed := new or old) is None:
            return
        before = self._retained.pop(changed.name, {})
        by_tenant: dict[str, list[RetainedNamespaceUsage]] = {}
        for usage in new.status.namespaces if new else ():
            by_tenant.setdefault(usage.tenant, []).append(usage)
        self._retained[changed.name] = by_tenant
        for tenant in before.keys() | by_tenant.keys():
            if before.get(tenant) != by_tenant.get(tenant):
                self._reread(tenant, changed.name)

    def _reread(self, tenant: str, cluster: str) -> None:
        key, now = (tenant, cluster), milliseconds()
        rates = dict(self._rates(tenant, cluster))
        if key in self._running:
            if self._running[key][1] == rates:
                return
            self._ended += self._so_far(key, now)
            now = max(now, self._running.pop(key)[0])  # The clock may have been set back.
        if rates:
            self._running[key] = now, rates

    def _so_far(self, key: tuple[str, str], now: int) -> list[Stretch]:
        since, rates = self._running[key]
        return [Stretch(point, rate, since, now) for point, rate in rates.items() if since < now]

    def _rates(self, tenant: str, cluster_name: str) -> Iterator[tuple[Meterpoint, Rate]]:
        if (cluster := self._store.view(Cluster).get(cluster_name)) is None:
            return
        prices = {canonical(resource): it for resource, it in cluster.spec.prices.items()}
        labels: dict[str, tuple[_Labels, dict[str, _Labels]]] = {}
        for namespace, (uid, used, is_stale) in self._uses(tenant, cluster).items():
            if uid not in labels:
                labels[uid] = self._labels(tenant, uid)
            of_tenant, by_namespace = labels[uid]
            merged = tuple(sorted((of_tenant | by_namespace.get(namespace, {})).items()))
            point = Meterpoint(tenant, uid, cluster_name, namespace, merged)
            yield point, Rate(dict.fromkeys(ALWAYS_METERED, ZERO) | used, prices, is_stale)

    def _uses(self, name: str, cluster: Cluster) -> dict[str, tuple[str, Amounts, bool]]:
        """By namespace, so that one which both reports list for a moment is charged once."""
        uses = {
            usage.name: (usage.tenant_uid, usage.metered, not cluster.status.ready)
            for usage in self._retained.get(cluster.name, {}).get(name, ())
        }
        report, tenant = self._reports.get(cluster.name, name), self._store.view(Tenant).get(name)
        if report is None:
            return uses
        uid = report.status.tenant_uid or (tenant.metadata.uid if tenant else "")
        for usage in report.status.namespaces:
            if usage.granted or usage.metered:
                counted = {canonical(resource): it for resource, it in usage.used.items()}
                uses[usage.name] = uid, highest(counted, usage.metered), report.status.stale
        return uses

    def _labels(self, name: str, uid: str) -> tuple[_Labels, dict[str, _Labels]]:
        """Those of the tenant, and those of each of its namespaces."""
        tenant = self._store.view(Tenant).get(name)
        record = self._store.view(DeletedTenant).get(name)
        if tenant and tenant.metadata.uid == uid:
            return tenant.metadata.labels, tenant.spec.namespace_labels
        if record and record.spec.uids[-1] == uid:
            return record.spec.labels, record.spec.namespace_labels
        return {}, {}
