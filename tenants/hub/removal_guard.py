"""The hub controller that stops one change from taking many tenants off a cluster.

Relabelling a cluster or editing a TenantClass can deselect the cluster for many tenants at once,
which would withdraw their access there. The planner, which decides each tenant's clusters, asks
this guard first. If many tenants would leave, they are held: kept on the cluster until an admin
runs `tenantry cluster confirm`. The guard lists them in the Cluster's `status.heldRemovals`, and
removes the confirmation once it has been used.
"""

from federation.errors import some
from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from tenants.plan.removals import Departures, departures

_RECHECK_SECONDS = 0.5


class RemovalGuard:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._departures: dict[str, Departures] = {}
        """By cluster. Working them out scans every tenant, so they are kept until `invalidate`."""
        self.controller = Controller("removal-brake", self._reconcile, workers=1, owns=store.owns)

    def held_on(self, tenant: str) -> frozenset[str]:
        """The clusters on which a tenant must stay for now."""
        for cluster in self._store.view(Cluster).list():
            if cluster.name not in self._departures:
                self._departures[cluster.name] = departures(cluster, self._store)
        found = self._departures.items()
        return frozenset(name for name, (leaving, held) in found if held and tenant in leaving)

    def invalidate(self) -> None:
        self._departures.clear()
        for cluster in self._store.view(Cluster).list():
            self.controller.queue.add(cluster.name)

    def tenant_changed(self, tenant: str) -> bool:
        """Returns whether the tenant was held. If so, too few may now be leaving to hold any."""
        held = [held for leaving, held in self._departures.values() if tenant in leaving]
        if held:
            self.invalidate()
        return any(held)

    async def _reconcile(self, name: str) -> float | None:
        cluster = self._store.view(Cluster).get(name)
        if cluster is None:
            return None
        leaving, held = departures(cluster, self._store)
        wanted = cluster.but(status=cluster.status.but(held_removals=leaving if held else []))
        if not leaving:
            # A confirmation covers one change. Left in place, it would also confirm the next.
            annotations = dict(cluster.metadata.annotations)
            annotations.pop(CONFIRM_ANNOTATION, None)
            wanted = wanted.with_metadata(annotations=annotations)
        if wanted != cluster:
            await self._store.commit(writes.update(cluster, wanted))
        if held and not cluster.status.held_removals:
            message = (
                f"{len(leaving)} tenants no longer select this cluster ({some(leaving)}); "
                f"undo the change, or run `tenantry cluster confirm {name}`"
            )
            self._recorder.record(cluster, "RemovalsHeld", message, warning=True)
        return _RECHECK_SECONDS if leaving and not held else None
