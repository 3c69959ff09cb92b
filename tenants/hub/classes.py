"""The hub controller that finishes the deletion of a TenantClass once no tenant uses it."""

from federation.runtime.controller import Controller
from federation.runtime.events import changed
from federation.store import writes
from federation.store.store import Store
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass


class ClassFinalizer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tenants_by_class = store.view(Tenant).index("class", _class_of)
        self.controller = (
            Controller("tenant-classes", self._reconcile, store, workers=1)
            .watches(TenantClass)
            .watches(Tenant, keys=_class_of, when=changed(_class_of))
        )

    async def _reconcile(self, name: str) -> None:
        tenant_class = self._store.view(TenantClass).get(name)
        is_waiting = tenant_class and tenant_class.terminating and not tenant_class.is_finalized
        if tenant_class and is_waiting and not self._tenants_by_class.lookup(name):
            await self._store.commit(writes.update(tenant_class, tenant_class.finalized()))


def _class_of(tenant: Tenant) -> list[str]:
    return [tenant.spec.class_] if tenant.spec.class_ else []
