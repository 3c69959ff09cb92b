"""Status conditions, with `Ready` derived from the others.

A controller describes each aspect of an object as a `Finding`, which is a condition without its
timestamp. `ConditionedStatus` turns the findings into conditions, adds `Ready`, and keeps each
`lastTransitionTime` for as long as that condition's status is unchanged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from federation.errors import shortened
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp, now

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
_MAX_MESSAGE = 2048
_Status = Literal["True", "False", "Unknown"]


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    """The aspect. Ready sums up those that must hold."""
    status: _Status
    """Whether the aspect holds."""
    reason: str
    """Why, as one CamelCase word."""
    message: str = ""
    """Why, for a person."""
    observed_generation: OmitEmpty[int] = 0
    """The generation of the spec that this was judged against."""
    last_transition_time: Timestamp
    """When the status last changed."""


@dataclass(frozen=True)
class Finding:
    """A condition as a controller determines it. `holds` means that its status is True."""

    type: str
    holds: bool
    reason: str
    message: str = ""
    stalls: bool = False
    """If the condition is false, waiting will not change that, so the object is `Stalled`."""
    is_unknown: bool = False
    """The status is Unknown, not False: the controller cannot tell whether it holds."""


class ConditionedStatus(Model):
    observed_generation: int = 0
    """The generation of the spec that this status describes, and 0 before it is first examined."""
    conditions: OmitEmpty[list[Condition]] = []
    """Ready, and the conditions that it sums up."""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    def holds(self, type_: str) -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.status == "True"

    @property
    def ready(self) -> bool:
        return self.holds(READY)

    @property
    def readiness(self) -> str:
        condition = self.condition(READY)
        return condition.status if condition else "Unknown"

    @property
    def explanation(self) -> str:
        condition = self.condition(READY)
        return condition.message if condition else "not examined yet"

    def conditions_from(
        self, findings: Sequence[Finding], generation: int, alarms: Iterable[Finding] = ()
    ) -> list[Condition]:
        """The new conditions. `Ready` copies the first finding that fails, or else the last.

        Alarms are listed after the findings, and do not affect `Ready`. While `Ready` is not true,
        either `Reconciling` or `Stalled` is added, as tools that follow kstatus expect.
        """
        decisive = next((finding for finding in findings if not finding.holds), findings[-1])
        ready = replace(decisive, type=READY)
        conditions = [ready, *findings, *alarms]
        if not ready.holds:
            type_ = STALLED if decisive.stalls else RECONCILING
            conditions.append(Finding(type_, True, ready.reason, ready.message))
        return [self._as_condition(finding, generation) for finding in conditions]

    def with_findings(self, findings: Sequence[Finding], generation: int) -> Self:
        """A copy whose conditions are these findings, about this generation of the spec."""
        conditions = self.conditions_from(findings, generation)
        return self.but(conditions=conditions, observed_generation=generation)

    def _as_condition(self, finding: Finding, generation: int) -> Condition:
        status: _Status = "True" if finding.holds else "Unknown" if finding.is_unknown else "False"
        before = self.condition(finding.type)
        since = before.last_transition_time if before and before.status == status else now()
        return Condition(
            type=finding.type,
            status=status,
            reason=finding.reason,
            message=shortened(finding.message, _MAX_MESSAGE),
            observed_generation=generation,
            last_transition_time=since,
        )
