"""Running totals, for each namespace of a member, of what a quota would charge for some objects.

The member worker uses them to meter a tenant's usage, and to keep quota for pods that are about to
be replaced. A claim here is a PersistentVolumeClaim.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter

from federation.model.base import Document
from federation.model.quantity import Amounts, Quantity
from federation.model.quota_names import is_bytes
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, POD, ObjectType
from tenants.budget.plan.counting import object_size


def sizes_of(type_: ObjectType) -> WatchSpec:
    """A watch that keeps, of each object, only what a quota would charge for it."""

    def trim(document: Document) -> Document:
        metadata, kept = document["metadata"], ("name", "namespace", "resourceVersion")
        owners = metadata.get("ownerReferences") or ()
        return {
            "metadata": {key: value for key, value in metadata.items() if key in kept},
            "size": object_size(type_.group, type_.plural, document),
            "ends_with_a_pod": any(owner["kind"] == POD.kind for owner in owners),
        }

    return WatchSpec(type_, trim=trim)


CLAIMS = sizes_of(CLAIM)


@dataclass(eq=False)
class NamespaceTotals:
    """The totals of one informer's objects. Each event adjusts them while `following` lasts."""

    informer: Informer
    on_change: Callable[[str], None]
    size_of: Callable[[Document], Amounts] = itemgetter("size")
    _totals: dict[str, Counter[str]] = field(default_factory=dict)

    def of(self, namespace: str) -> Amounts:
        milli = sorted(self._totals.get(namespace, {}).items())
        return {name: Quantity(amount, is_bytes(name)) for name, amount in milli}

    @contextmanager
    def following(self) -> Iterator[None]:
        with self.informer.subscribed(self._changed):
            for document in self.informer:
                self._changed(None, document)
            yield

    def _changed(self, old: Document | None, new: Document | None) -> None:
        before, after = (self.size_of(version) if version else {} for version in (old, new))
        if before == after:
            return
        namespace = (new or old or {})["metadata"].get("namespace", "")
        milli = self._totals.pop(namespace, Counter())
        milli.subtract({name: amount.milli for name, amount in before.items()})
        milli.update({name: amount.milli for name, amount in after.items()})
        if milli := +milli:
            self._totals[namespace] = milli
        self.on_change(namespace)
