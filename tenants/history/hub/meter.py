"""The hub controller that records the tenants' use over time, for chargeback.

The meter keeps the current rates of use for each tenant on each cluster, under the key
`tenant/cluster`. A rate is what one namespace uses, with the prices that apply. When a rate
changes, the time since the last change becomes a finished interval. Once a minute, the intervals
are added to the hourly and daily totals in etcd.

What has not been stored when the hub is killed is lost, and nothing is measured while it is down.
The next start records that time as a gap, with an estimate from the use that was last reported.
"""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import structlog
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_fixed

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.runtime.controller import Controller
from federation.runtime.events import changed, updated
from federation.store.store import Store
from tenants.history.hub.archive import Archive
from tenants.history.hub.rates import current_rates
from tenants.history.plan.buckets import Interval, Rate, UsageKey
from tenants.kinds.report import UsageReport
from tenants.kinds.retained_usage import RetainedNamespaceUsage, RetainedUsage
from tenants.kinds.tenant import Tenant

_SAVE_INTERVAL_SECONDS = 60
_LAST_SAVE_TIMEOUT_SECONDS = 3

log = structlog.get_logger()


def milliseconds() -> int:
    return time.time_ns() // 1_000_000


def _log_failed_read(attempt: RetryCallState) -> None:
    error = attempt.outcome and attempt.outcome.exception()
    log.warning("cannot read the usage history", error=str(error))


class UsageMeter:
    def __init__(self, store: Store) -> None:
        self.archive = Archive(store.etcd)
        self._store = store
        self._reports = store.view(UsageReport)
        self._current: dict[tuple[str, str], tuple[int, dict[UsageKey, Rate]]] = {}
        """By tenant and cluster: the start of the open interval, and the rates since then."""
        self._finished: list[Interval] = []
        self._retained: dict[str, dict[str, list[RetainedNamespaceUsage]]] = {}
        """What deleted tenants have left running, by cluster and tenant."""
        labels_changed = updated(lambda tenant: (tenant.metadata.labels, tenant.spec.namespaces))
        billing_changed = changed(lambda cluster: (cluster.spec.prices, cluster.status.ready))
        self.controller = (
            Controller("usage-meter", self._reconcile, store, workers=1)
            .watches(UsageReport, keys=lambda report: [f"{report.tenant}/{report.name}"])
            .watches(Tenant, keys=self._keys_of_tenant, when=labels_changed)
            .watches(Cluster, keys=self._keys_on_cluster, when=billing_changed)
            .handles(RetainedUsage, self._retained_changed, replay=True)
            .on_start(self._read_all_reports)
            .within(self._clear_state_on_exit)
            .also_runs(saving=self._save_periodically)
        )

    def unsaved(self, now: int, tenants: Collection[str] | None = None) -> list[Interval]:
        """The intervals that are not in etcd yet, of these tenants or of all."""
        keys = [key for key in self._current if tenants is None or key[0] in tenants]
        return [
            *(past for past in self._finished if tenants is None or past.point.tenant in tenants),
            *(interval for key in keys for interval in self._open_intervals(key, now)),
        ]

    def _keys_of_tenant(self, tenant: Tenant) -> list[str]:
        return [f"{tenant.name}/{name}" for _, name in self._reports.list_keys(tenant.name)]

    def _keys_on_cluster(self, cluster: Cluster) -> list[str]:
        return [f"{tenant}/{name}" for tenant, name in self._current if name == cluster.name]

    def _retained_changed(self, old: RetainedUsage | None, new: RetainedUsage | None) -> None:
        if (report := new or old) is None:
            return
        before = self._retained.pop(report.name, {})
        by_tenant = self._retained[report.name] = {}
        for usage in new.status.namespaces if new else ():
            by_tenant.setdefault(usage.tenant, []).append(usage)
        for tenant in before.keys() | by_tenant.keys():
            if before.get(tenant) != by_tenant.get(tenant):
                self._update_rates(tenant, report.name)

    def _read_all_reports(self) -> None:
        for tenant, cluster in self._reports.list_keys():
            self._update_rates(tenant, cluster)

    @contextmanager
    def _clear_state_on_exit(self) -> Iterator[None]:
        """Another replica may do the metering before this one starts again."""
        try:
            yield
        finally:
            self._current, self._finished, self._retained = {}, [], {}

    async def _reconcile(self, key: str) -> None:
        self._update_rates(*key.split("/"))

    def _update_rates(self, tenant: str, cluster_name: str) -> None:
        key, now = (tenant, cluster_name), milliseconds()
        cluster = self._store.view(Cluster).get(cluster_name)
        retained = self._retained.get(cluster_name, {}).get(tenant, ())
        rates = dict(current_rates(self._store, tenant, cluster, retained)) if cluster else {}
        if key in self._current:
            if self._current[key][1] == rates:
                return
            self._finished += self._open_intervals(key, now)
            now = max(now, self._current.pop(key)[0])  # The clock may have been set back.
        if rates:
            self._current[key] = now, rates

    def _open_intervals(self, key: tuple[str, str], now: int) -> list[Interval]:
        since, rates = self._current[key]
        return [Interval(point, rate, since, now) for point, rate in rates.items() if since < now]

    async def _save_periodically(self) -> None:
        await self._record_gap()
        try:
            while True:
                await self._try_to_save()
                await asyncio.sleep(_SAVE_INTERVAL_SECONDS)
        finally:
            await self._try_to_save(_LAST_SAVE_TIMEOUT_SECONDS)

    async def _record_gap(self) -> None:
        """Add estimates for the time between the last save and the start of this meter."""
        at_start = dict(self._current)
        last_save = await self._last_save()
        retained = self._store.view(RetainedUsage)
        for (tenant, cluster), (since, rates) in at_start.items():
            report = self._reports.get(cluster, tenant) or retained.get(cluster)
            created = report.metadata.creation_timestamp if report else None
            start = max(last_save or since, int(created.timestamp()) * 1000 if created else 0)
            if start < since:
                self._finished += [
                    Interval(point, replace(rate, is_estimate=True), start, since)
                    for point, rate in rates.items()
                ]

    @retry(retry=retry_if_exception_type(TenantryError), wait=wait_fixed(1), after=_log_failed_read)
    async def _last_save(self) -> int | None:
        return await self.archive.through()

    async def _try_to_save(self, timeout: float | None = None) -> None:
        now = milliseconds()
        for key, (since, rates) in self._current.items():
            self._finished += self._open_intervals(key, now)
            self._current[key] = max(since, now), rates
        batch = list(self._finished)
        try:
            async with asyncio.timeout(timeout):
                await self.archive.add(batch, now)
                del self._finished[: len(batch)]
                await self.archive.drop_old(now)
        except (TenantryError, TimeoutError) as error:
            log.warning("cannot store the usage history", error=str(error) or "timed out")
