"""The hub controller that follows the usage reports, and stores their integral over time."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack

import structlog

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.quota_names import canonical
from federation.store.store import Store
from tenants.history.archive import Archive
from tenants.history.buckets import Meterpoint, Rate, Stretch
from tenants.kinds.report import UsageReport
from tenants.kinds.spec import NamespaceSpec
from tenants.kinds.tenant import Tenant

_INTERVAL = 60
_LAST_WRITE_TIMEOUT = 3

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

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._running.clear)
            stack.callback(self._ended.clear)
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._store.view(Tenant).subscribed(self._tenant_changed))
            stack.enter_context(self._store.view(Cluster).subscribed(self._cluster_changed))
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
            report = self._reports.get(cluster, tenant)
            born = report.metadata.creation_timestamp if report else None
            start = max(through or since, int(born.timestamp()) * 1000 if born else 0)
            if start < since:
                self._ended += [Stretch(point, Rate(None), start, since) for point in rates]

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
        if old and new and old.spec.prices != new.spec.prices:
            for tenant in [tenant for tenant, cluster in self._running if cluster == new.name]:
                self._reread(tenant, new.name)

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

    def _rates(self, name: str, cluster_name: str) -> Iterator[tuple[Meterpoint, Rate]]:
        report, tenant = self._reports.get(cluster_name, name), self._store.view(Tenant).get(name)
        cluster = self._store.view(Cluster).get(cluster_name)
        if not (report and tenant and cluster):
            return
        described = [
            each for each in tenant.spec.namespaces or () if isinstance(each, NamespaceSpec)
        ]
        own_labels = {each.name: each.labels for each in described}
        prices = {canonical(resource): it for resource, it in cluster.spec.prices.items()}
        for usage in report.status.namespaces:
            if usage.granted:
                used = {canonical(resource): it for resource, it in usage.used.items()}
                labels = tuple(
                    sorted((tenant.metadata.labels | own_labels.get(usage.name, {})).items())
                )
                point = Meterpoint(name, tenant.metadata.uid, cluster_name, usage.name, labels)
                yield point, Rate(None if report.status.stale else used, prices)
