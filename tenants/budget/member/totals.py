"""What the objects of one informer add up to in each namespace."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from federation.model.base import Document
from federation.model.quantity import Amounts, Quantity
from federation.model.quota_names import is_bytes
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, POD
from tenants.budget.plan.counting import object_size


def with_size(group: str, plural: str, document: Document) -> Document:
    """Trim an object to what a quota would charge for it."""
    kept = ("name", "namespace", "resourceVersion")
    owners = document["metadata"].get("ownerReferences") or ()
    return {
        "metadata": {key: it for key, it in document["metadata"].items() if key in kept},
        "size": object_size(group, plural, document),
        "ends_with_a_pod": any(owner["kind"] == POD.kind for owner in owners),
    }


CLAIMS = WatchSpec(CLAIM, trim=partial(with_size, CLAIM.group, CLAIM.plural))


class NamespaceTotals:
    """Current while `following` lasts. An event costs the same however many objects there are."""

    def __init__(
        self,
        informer: Informer,
        on_change: Callable[[str], None],
        size_of: Callable[[Document], Amounts] = lambda document: document["size"],
    ) -> None:
        self._informer = informer
        self._on_change = on_change
        self._size_of = size_of
        self._totals: dict[str, Counter[str]] = {}

    def of(self, namespace: str) -> Amounts:
        milli = sorted(self._totals.get(namespace, {}).items())
        return {name: Quantity(amount, is_bytes(name)) for name, amount in milli}

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._informer.changes.subscribed(self._changed):
            for document in self._informer:
                self._changed(None, document)
            yield

    def _changed(self, old: Document | None, new: Document | None) -> None:
        before, after = (self._size_of(it) if it else {} for it in (old, new))
        if before == after:
            return
        namespace = (new or old or {})["metadata"].get("namespace", "")
        milli = self._totals.pop(namespace, Counter())
        milli.subtract({name: amount.milli for name, amount in before.items()})
        milli.update({name: amount.milli for name, amount in after.items()})
        if milli := +milli:
            self._totals[namespace] = milli
        self._on_change(namespace)
