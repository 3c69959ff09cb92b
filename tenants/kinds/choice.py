"""The selector by which an admission or governance policy says which tenants it applies to."""

from collections.abc import Mapping

from federation.model.base import Model
from federation.model.names import DnsLabel
from federation.model.selectors import LabelSelector


class TenantChoice(Model):
    """Tenants by name, by labels, or both (their union). All of them if neither is given."""

    names: list[DnsLabel] | None = None
    selector: LabelSelector | None = None

    @property
    def matches_all(self) -> bool:
        return self.selector == LabelSelector() or (self.names, self.selector) == (None, None)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        by_labels = self.selector is not None and self.selector.matches(labels)
        return self.matches_all or by_labels or name in (self.names or ())
