"""The hub controller that holds back mass removals, shows them, and takes their confirmation."""

from federation.errors import some
from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from tenants.plan.removals import departures


class RemovalGuard:
    """The planner consults it before each decision, and tells it when its answers may be old."""

    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._departures: dict[str, tuple[list[str], bool]] = {}
        self.controller = Controller("removal-brake", self._reconcile, workers=1, owns=store.owns)

    def holds(self, tenant: str) -> frozenset[str]:
        """The clusters on which a tenant must stay for now."""
        verdicts = ((each.name, *self._judge(each)) for each in self._store.view(Cluster).list())
        return frozenset(name for name, leaving, held in verdicts if held and tenant in leaving)

    def reconsider(self) -> None:
        self._departures.clear()
        for cluster in self._store.view(Cluster).list():
            self.controller.queue.add(cluster.name)

    def tenant_changed(self, tenant: str) -> bool:
        """Returns whether other tenants may be affected."""
        held = [held for leaving, held in self._departures.values() if tenant in leaving]
        if held:
            self.reconsider()
        return any(held)

    def _judge(self, cluster: Cluster) -> tuple[list[str], bool]:
        if cluster.name not in self._departures:
            self._departures[cluster.name] = departures(cluster, self._store)
        return self._departures[cluster.name]

    async def _reconcile(self, name: str) -> float | None:
        cluster = self._store.view(Cluster).get(name)
        if cluster is None:
            return None
        leaving, held = departures(cluster, self._store)
        wanted = cluster.but(status=cluster.status.but(held_removals=leaving if held else []))
        if not leaving:
            # A confirmation covers one change. Left in place, it would wave the next one through.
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
        return 0.5 if leaving and not held else None
