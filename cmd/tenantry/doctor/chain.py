"""The terms in which `tenantry doctor` describes what is wrong.

A change takes effect through a chain of components (links), from the hub's API down to an object in
a member cluster. A symptom is one unhealthy object. Symptoms with the same cause are one problem.
"""

from dataclasses import dataclass, field
from enum import IntEnum

FIRST_AFFECTED = "<name>"
"""In a fix, this stands for the name of the first object that the problem affects."""


class Link(IntEnum):
    """A link works only if those before it do."""

    API = 1
    ETCD = 2
    SHARD_OWNER = 3
    """The replica of the hub that runs the controllers for the object."""
    AGENT = 4
    """A Tenantry process in the member: the cluster's agent, or a node agent."""
    CREDENTIALS = 5
    """The hub's token and rights in the member."""
    MEMBER = 6
    ADMISSION = 7
    QUOTA_CONTROLLER = 8
    """The member's own controller, which fills in the status of ResourceQuotas."""
    BUDGET = 9
    """The tenant's quota across all its clusters, or another quota in its namespace."""
    OBJECT = 10
    """Anything else that keeps the object from being Ready."""

    def __str__(self) -> str:
        return "API" if self is Link.API else self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Cause:
    link: Link
    place: str
    """A cluster or an object. Empty for the hub itself."""
    what: str
    fix: str


@dataclass(frozen=True)
class Symptom:
    subject: str
    """The object, as in tenant/payments or workload/payments/api."""
    message: str
    cause: Cause


@dataclass
class Problem:
    cause: Cause
    symptoms: list[Symptom] = field(default_factory=list)
    stops_everything: bool = False
    """If so, every status is stale, and nothing can be said of the later links."""

    @property
    def affected(self) -> list[str]:
        if self.stops_everything:
            return ["every change"]
        return [*dict.fromkeys(symptom.subject for symptom in self.symptoms)]

    @property
    def fix(self) -> str:
        name = self.symptoms[0].subject.rpartition("/")[2] if self.symptoms else ""
        return self.cause.fix.replace(FIRST_AFFECTED, name)
