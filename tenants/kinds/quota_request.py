"""The QuotaRequest kind: what the quota webhook is holding until a share has grown."""

from collections.abc import Iterator

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.quantity import Amounts, exceeding, total
from federation.model.resource import Column, Kind, Resource
from tenants.kinds.report import QuotaAsk


class SlotRequest(Model):
    """The direct requests in one namespace."""

    used: OmitEmpty[Amounts] = {}
    """What the namespace uses, with all that the webhook has just let through."""
    asks: OmitEmpty[list[QuotaAsk]] = []
    """What is being held, the smallest first."""

    def outstanding(self, reported: Amounts) -> Iterator[QuotaAsk]:
        """Without the asks that the reported use shows to have been admitted since."""
        level = self.used
        for ask in self.asks:
            level = total([level, {name: it * ask.count for name, it in ask.each.items()}])
            if exceeding({name: level[name] for name in ask.each}, reported):
                yield ask


class QuotaRequestStatus(Model):
    """What one server of the webhook is holding."""

    namespaces: OmitEmpty[dict[str, SlotRequest]] = {}
    updated_at: Timestamp


class QuotaRequest(Resource):
    """A tenant's direct requests on one cluster that wait for quota. Its name is CLUSTER.SERVER."""

    kind = Kind(
        "QuotaRequest",
        "quotarequests",
        namespaced=True,
        read_only=True,
        columns=(Column("Namespaces", lambda request: len(request.status.namespaces)),),
    )

    status: QuotaRequestStatus

    @property
    def cluster(self) -> str:
        return self.name.partition(".")[0]
