"""Reading from an Event what a tenant's ResourceQuota has refused to a controller.

Kubernetes gives the figures of a refusal only as text, and this is the one module that parses them.
The Event's reason is no help, because it depends on the controller: `FailedCreate`,
`ReplicaSetCreateError`, `FailedBinding` for an ephemeral volume, `FailedResourceClaimCreation`,
`FailedToUpdateEndpointSlices`, or whatever an operator chooses. So every Warning's message is read.

A member cluster's worker reports the refusals to the hub, which then moves more of the tenant's
budget to that namespace.
"""

import re
from dataclasses import dataclass
from datetime import datetime

from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import Amounts, Quantity
from sync.kube.objects import POD, ObjectType
from tenants.budget.plan.counting import counted_by
from tenants.budget.plan.owners import is_object_name, owner_type
from tenants.labels import OUR_QUOTAS

_REFUSAL = re.compile(
    rf"exceeded quota: (?:{'|'.join(OUR_QUOTAS)}), requested: (\S+), used: (\S+), limited:"
)
_UNBUDGETED = re.compile(r"is not in the budget; a platform admin can add (requests\.\S{1,320}) ")
"""Our admission policy on extended resources refuses a pod before the quota sees it."""
_AMOUNT = re.compile(r"([^=,]{1,320})=([0-9]{1,20}(?:[KMGTPE]i|[mkMGTPE]|e[0-9]{1,2})?)(?:,|$)")
_MAX_MESSAGE_LENGTH = 4096


@dataclass(frozen=True)
class Refusal:
    """A create that was refused. The group, kind and name are those of the Event's object."""

    group: str
    kind: str
    name: str
    requested: Amounts
    """What one object needs. A refusal names only the resources that were exceeded."""
    used: Amounts
    at: datetime
    generation: int | None = None
    """The owner's generation when it was first read. A later pod template may need less."""

    @property
    def owner(self) -> str:
        return f"{self.kind}/{self.name}"[:320]

    @property
    def pod_owner_type(self) -> ObjectType | None:
        """The owner's type, if a pod was refused and the owner says how many pods it wants."""
        is_for_pod = all(counted_by(name) is POD for name in self.requested)
        return owner_type(self.group, self.kind) if is_for_pod else None


def refusal_in(event: Document) -> Refusal | None:
    """The refusal that an Event reports. Tenant users can write Events, so nothing is trusted."""
    message, involved = (event.get("message") or "")[:_MAX_MESSAGE_LENGTH], event["involvedObject"]
    if not is_object_name(involved.get("name", "")):
        return None
    if match := _REFUSAL.search(message):
        requested, used = (
            {name: Quantity.parse(text) for name, text in _AMOUNT.findall(part)}
            for part in match.groups()
        )
    else:
        requested, used = dict.fromkeys(_UNBUDGETED.findall(message)[:1], Quantity(1000)), {}
    group, kind = involved.get("apiVersion", "").rpartition("/")[0], involved.get("kind", "")
    refusal = Refusal(group, kind, involved["name"], requested, used, _time_of(event))
    return refusal if requested else None


def _time_of(event: Document) -> datetime:
    created = event["metadata"]["creationTimestamp"]
    last = lookup(event, ("series", "lastObservedTime")) or event.get("lastTimestamp") or created
    # These times are all in UTC, so they can be compared as text.
    return min(now(), datetime.fromisoformat(max(created, last)))
