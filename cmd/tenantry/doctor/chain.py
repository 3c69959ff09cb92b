"""The terms in which `tenantry doctor` describes what is wrong.

A request takes effect through a chain of links, from the hub's API down to an object in a member. A
symptom is one object that is not as it should be. Symptoms with the same cause are one problem.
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
    AGENT = 4
    CREDENTIALS = 5
    MEMBER = 6
    ADMISSION = 7
    QUOTA_CONTROLLER = 8
    BUDGET = 9
    OBJECT = 10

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
