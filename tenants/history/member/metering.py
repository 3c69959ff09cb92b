"""Measuring what each namespace of a member uses, for chargeback. This runs in the member's worker.

It does not depend on a ResourceQuota, so tenants without a budget are measured too. Pods and claims
are always watched. Any other kind is watched for as long as the Cluster gives it a price.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import structlog

from federation.kinds.cluster import Cluster
from federation.model.quantity import Amounts, total
from federation.model.quota_names import canonical, is_extended
from federation.runtime.tasks import Signal, Subscribers, running
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer
from sync.kube.objects import CLAIM, POD, ObjectType
from sync.runtime.member import Member
from tenants.budget.member.totals import CLAIMS, NamespaceTotals, sizes_of
from tenants.budget.plan.counting import objects_counted
from tenants.kinds.report import ALWAYS_METERED
from tenants.member.pods import RUNNING_PODS

_DISCOVERY_INTERVAL = 60

log = structlog.get_logger()


class NamespaceMeter:
    def __init__(self, member: Member) -> None:
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified of a namespace whose use has changed."""
        self.price_changes: Subscribers[[]] = Subscribers()
        self._member = member
        self._always = [
            NamespaceTotals(member.watch(watched), self.changes.notify)
            for watched in (RUNNING_PODS, CLAIMS)
        ]
        self._priced: list[NamespaceTotals] = []
        self._prices_changed = Signal()

    def of(self, namespace: str) -> Amounts:
        priced = set(map(canonical, self._member.cluster.spec.prices))
        used = total(totals.of(namespace) for totals in (*self._always, *self._priced))
        return {
            name: amount
            for name, amount in used.items()
            if name == canonical(name)
            and (name in ALWAYS_METERED or name in priced or is_extended(name))
        }

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep the totals of pods and claims current. Enter this before anything reads them."""
        clusters = self._member.hub.view(Cluster)
        with _following(self._always), clusters.subscribed(self._note_new_prices):
            yield

    async def run(self) -> None:
        """Watch the priced kinds, and start afresh whenever the set of them changes."""
        while True:
            types = await self._priced_types()
            informers = [Informer(self._member.client, sizes_of(type_)) for type_ in types]
            self._priced = [
                NamespaceTotals(informer, self.changes.notify) for informer in informers
            ]
            watches = {informer.type.path(): informer.run() for informer in informers}
            with _following(self._priced):
                async with running(**watches):
                    while True:
                        await self._prices_changed.wait(_DISCOVERY_INTERVAL)
                        if await self._priced_types(known=types) != types:
                            break

    def _note_new_prices(self, old: Cluster | None, new: Cluster | None) -> None:
        if old and new and old.spec.prices.keys() != new.spec.prices.keys():
            self._prices_changed.notify()
            self.price_changes.notify()

    async def _priced_types(self, known: list[ObjectType] | None = None) -> list[ObjectType]:
        wanted = set(map(objects_counted, self._member.cluster.spec.prices))
        wanted -= {(type_.group, type_.plural) for type_ in (POD, CLAIM)}
        by_name = {(type_.group, type_.plural): type_ for type_ in known or ()}
        found = [by_name.get(name) or await self._discover(*name) for name in sorted(wanted)]
        return [type_ for type_ in found if type_]

    async def _discover(self, group: str, plural: str) -> ObjectType | None:
        try:
            if not group:
                return ObjectType("v1", "", plural)
            served = await self._member.client.find(f"/apis/{group}") or {}
            for version in (offered["groupVersion"] for offered in served.get("versions", ())):
                listed = await self._member.client.find(f"/apis/{version}") or {}
                if any(resource["name"] == plural for resource in listed.get("resources", ())):
                    return ObjectType(version, "", plural)
        except RemoteError as error:
            log.warning("cannot look up a resource that has a price", error=str(error))
        return None


@contextmanager
def _following(all_totals: list[NamespaceTotals]) -> Iterator[None]:
    with ExitStack() as stack:
        for totals in all_totals:
            stack.enter_context(totals.following())
        yield
