"""The QuotaRequest kind, by which the quota webhook asks the hub for more of a tenant's budget.

The webhook delays a create that does not fit its namespace's ResourceQuota. It lists the requests
that it is holding here, and the hub treats them as demand. A slot is one namespace on one cluster,
and an ask is a number of waiting objects of one size.
"""

from collections.abc import Iterator

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.quantity import Amounts, exceeding, total
from federation.model.resource import Column, Kind, Resource
from tenants.kinds.report import QuotaAsk


class SlotRequest(Model):
    """The requests that the quota webhook is holding in one namespace."""

    used: OmitEmpty[Amounts] = {}
    """What the namespace uses, with all that the webhook has just let through."""
    asks: OmitEmpty[list[QuotaAsk]] = []
    """What is being held, the smallest first."""

    def outstanding(self, reported: Amounts) -> Iterator[QuotaAsk]:
        """The asks, except those that have been admitted since, to judge by the reported use."""
        needed = self.used
        for ask in self.asks:
            needed = total([needed, {name: size * ask.count for name, size in ask.each.items()}])
            if exceeding({name: needed[name] for name in ask.each}, reported):
                yield ask


class QuotaRequestStatus(Model):
    """What one server of the webhook is holding."""

    namespaces: OmitEmpty[dict[str, SlotRequest]] = {}
    updated_at: Timestamp


class QuotaRequest(Resource):
    """A tenant's creates on one cluster that are waiting for quota. Its name is CLUSTER.SERVER."""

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
