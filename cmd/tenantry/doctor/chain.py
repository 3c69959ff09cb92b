"""The links between a wish and its effect, and what a break in one looks like."""

from dataclasses import dataclass, field
from enum import IntEnum


class Link(IntEnum):
    """Each needs those before it."""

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
    """Symptoms with equal causes are one problem."""

    link: Link
    place: str
    """A cluster, an object, or nothing for the hub itself."""
    what: str
    fix: str


@dataclass(frozen=True)
class Symptom:
    subject: str
    """As in tenant/payments, or workload/payments/api."""
    message: str
    cause: Cause


@dataclass
class Problem:
    cause: Cause
    symptoms: list[Symptom] = field(default_factory=list)
    stops_everything: bool = False
    """Every status is then stale, so that nothing can be said of the later links."""

    @property
    def affected(self) -> list[str]:
        if self.stops_everything:
            return ["every change"]
        return [*dict.fromkeys(each.subject for each in self.symptoms)]
