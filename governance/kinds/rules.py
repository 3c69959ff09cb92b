"""The rules of a GovernancePolicy: its actions on a pod, their release, and the isolation limits.

To isolate a pod that breaches an SLO is to throttle, cut off, pause or kill it, and a release
undoes that. The isolation limits cap how many pods are isolated at once, so that a service stays
up.

Each IsolationTask holds a copy of the rules that its policy had when the task was created.
"""

import re
from datetime import timedelta
from itertools import combinations, pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from federation.errors import quoted
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.clock import Duration, parse_duration
from federation.model.quantity import Quantity

ActionType = Literal["ThrottleCPU", "LimitMemory", "IsolateNetwork", "Pause", "Destroy"]

MAX_LIFETIME = timedelta(hours=24)
"""The longest that an isolation lasts, and that an unresolved Violation is kept."""

_AMOUNT_RANGES = {"cpu": ("ThrottleCPU", "10m", "1k"), "memory": ("LimitMemory", "4Mi", "1Pi")}
"""By field of `Action`: the action type that takes it, and its least and greatest value."""


def _check_duration(text: str) -> str:
    if not timedelta(seconds=1) <= parse_duration(text) <= MAX_LIFETIME:
        raise ValueError("must be between 1s and 24h")
    return text


def _check_count_or_percentage(value: Any) -> int | str:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and re.fullmatch(r"(100|[1-9][0-9]?)%", value):
        return value
    if isinstance(value, str) and value.isdigit():
        raise ValueError("a number of pods goes without quotes, and a share needs its %")
    shown = quoted(value)
    raise ValueError(f'{shown} is neither a number of pods above 0 nor a share such as "25%"')


class Action(Model):
    """One step of an isolation. The earlier steps stay in force when it is taken."""

    type: ActionType
    after: Duration | None = None
    """The delay from the start of the isolation. The step is taken only while the breach lasts."""
    cpu: Quantity | None = None
    """For ThrottleCPU, the number of cores that the pod may still use."""
    memory: Quantity | None = None
    """For LimitMemory, the new memory limit."""

    @model_validator(mode="after")
    def _check_amount(self) -> Self:
        for field, (type_, least, most) in _AMOUNT_RANGES.items():
            amount = getattr(self, field)
            if (amount is None) == (self.type == type_):
                need = "is required for" if amount is None else "has a use only with"
                raise FieldError(field, message=f"{need} {type_}")
            if amount and not Quantity.parse(least) <= amount <= Quantity.parse(most):
                raise FieldError(field, message=f"must be between {least} and {most}")
        return self

    @property
    def delay(self) -> timedelta:
        return parse_duration(self.after or "0")

    @property
    def amount(self) -> Quantity | None:
        return self.cpu or self.memory

    def is_tighter_than(self, other: Self) -> bool:
        return bool(self.amount and other.amount and self.amount < other.amount)

    def __str__(self) -> str:
        return f"{self.type} to {self.amount}" if self.amount else self.type


class Release(Model):
    """When an isolation ends by itself."""

    when_resolved_for: Duration = "5m"
    """How long the breach must be over. A throttle can itself clear the alert that caused it."""
    ttl: Annotated[Duration, AfterValidator(_check_duration)] = "1h"
    """The longest that the isolation lasts. The node ends it on time even without the hub."""


class IsolationLimits(Model):
    """The isolation limits. They are checked before an isolation and again before a Destroy."""

    schema_name = "Budget"

    max_isolated: Annotated[
        int | str, PlainValidator(_check_count_or_percentage, json_schema_input_type=int | str)
    ] = "25%"
    """How many of a tenant's pods in one cluster may be isolated, as a number or a percentage.

    A percentage is rounded down, but not to 0.
    """
    min_healthy: Annotated[OmitEmpty[int], Field(ge=0)] = 0
    """How many replicas of the pod's controller must be left, ready and not isolated."""
    ignore_disruption_budgets: OmitEmpty[bool] = False
    """Isolate a pod even if one of the tenant's PodDisruptionBudgets allows no disruption."""
    ignore_room: OmitEmpty[bool] = False
    """Destroy a replica even if no node has room for another."""

    def max_isolated_of(self, pods: int) -> int:
        if isinstance(self.max_isolated, int):
            return self.max_isolated
        return max(1, pods * int(self.max_isolated.removesuffix("%")) // 100)


class Rules(Model):
    """The part of a policy that is copied into each of its tasks."""

    dry_run: OmitEmpty[bool] = False
    """Run every check, and only record what would be done."""
    priority: int = 0
    """Of the policies that match, the highest is taken. It also orders equally severe tasks."""
    actions: Annotated[list[Action], Field(min_length=1, max_length=16)]
    release: Release = Field(default_factory=Release)
    budget: IsolationLimits = Field(default_factory=IsolationLimits)
    retry_for: Annotated[Duration, AfterValidator(_check_duration)] = "30s"
    """How long a failing step is tried before it is rolled back, or a Destroy is forced."""

    @model_validator(mode="after")
    def _check_actions(self) -> Self:
        for index, (earlier, action) in enumerate(pairwise(self.actions), start=1):
            if earlier.type == "Destroy":
                raise FieldError("actions", index, message="nothing can follow a Destroy")
            if action.delay < earlier.delay:
                cause = f"must be at least {earlier.after}: each counts from the isolation's start"
                raise FieldError("actions", index, "after", message=cause)
        for (_, earlier), (index, action) in combinations(enumerate(self.actions), 2):
            if earlier.type == action.type and not action.is_tighter_than(earlier):
                raise FieldError("actions", index, message=f"adds nothing to the earlier {earlier}")
        if self.actions[-1].delay >= parse_duration(self.release.ttl):
            cause = f"is never reached, since release.ttl is {self.release.ttl}"
            raise FieldError("actions", len(self.actions) - 1, "after", message=cause)
        return self

    @property
    def destroys(self) -> bool:
        return self.actions[-1].type == "Destroy"
