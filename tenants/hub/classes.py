"""The hub controller that lets a deleted class go once no tenant names it."""

from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass


class ClassFinalizer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._classes = store.view(TenantClass)
        self._controller = Controller("tenant-classes", self._reconcile, workers=1)

    async def run(self) -> None:
        with (
            self._classes.subscribed(self._changed),
            self._store.view(Tenant).subscribed(self._left),
        ):
            for class_ in self._classes.list():
                self._changed(None, class_)
            await self._controller.run()

    def _changed(self, _: TenantClass | None, new: TenantClass | None) -> None:
        if new and new.terminating:
            self._controller.queue.add(new.name)

    def _left(self, old: Tenant | None, _: Tenant | None) -> None:
        if old and old.spec.class_:
            self._changed(None, self._classes.get(old.spec.class_))

    async def _reconcile(self, name: str) -> None:
        class_ = self._classes.get(name)
        in_use = any(tenant.spec.class_ == name for tenant in self._store.view(Tenant).list())
        if class_ and class_.terminating and not class_.is_finalized and not in_use:
            await self._store.commit(writes.update(class_, class_.finalized()))
