"""The `HubLink` of a member worker that runs inside the hub, and so can use its store directly.

A member worker runs the controllers for one member cluster. Its link is how they read the hub's
objects, write their statuses (`report`), and record Events and audit records. The hub also stores
the reports of remote agents through this class.
"""

from dataclasses import dataclass, field

from federation.kinds.audit import AuditRecord
from federation.model.base import Model
from federation.model.resource import ObjectMeta, R, Resource, View, Views
from federation.recorder import EventRecorder
from federation.store.store import Store
from sync.runtime.webhooks import Webhooks


@dataclass(eq=False)
class LocalLink:
    store: Store
    recorder: EventRecorder
    webhooks: Webhooks = field(default_factory=Webhooks)
    views: Views | None = None
    """A cluster's view of the hub. Without it, the link reads the whole store."""

    @property
    def hub_id(self) -> str:
        return self.store.hub_id

    def view(self, model: type[R]) -> View[R]:
        return (self.views or self.store).view(model)

    async def report(self, model: type[R], name: str, status: Model, namespace: str = "") -> None:
        reported = {key: getattr(status, key) for key in status.model_fields_set}

        def with_report(old: R | None) -> R | None:
            if old is not None:
                return old.but(status=dict(old)["status"].but(**reported))
            if "spec" in model.model_fields:
                return None  # A report creates only an object that is nothing but a status.
            metadata = ObjectMeta(name=name, namespace=namespace)
            return model.model_validate({"metadata": metadata, "status": status})

        await self.store.modify(model, name, with_report, namespace)

    def notify(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        self.recorder.record(about, reason, message, warning=warning)

    def audit(self, about: Resource, action: str, detail: str) -> None:
        self.recorder.audit(AuditRecord.of(about, action, detail))
