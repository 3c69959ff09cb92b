"""What is done about a breach, and within which limits."""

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

LONGEST = timedelta(hours=24)
"""For an isolation, and for a violation that nobody resolves."""

_AMOUNTS = {"cpu": ("ThrottleCPU", "10m", "1k"), "memory": ("LimitMemory", "4Mi", "1Pi")}


def _within_a_day(text: str) -> str:
    if not timedelta(seconds=1) <= parse_duration(text) <= LONGEST:
        raise ValueError("must be between 1s and 24h")
    return text


def _count_or_share(value: Any) -> int | str:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and re.fullmatch(r"(100|[1-9][0-9]?)%", value):
        return value
    if isinstance(value, str) and value.isdigit():
        raise ValueError("a number of pods goes without quotes, and a share needs its %")
    raise ValueError(
        f'{quoted(value)} is neither a number of pods above 0 nor a share such as "25%"'
    )


class Action(Model):
    """One step. Each adds to those before it."""

    type: ActionType
    after: Duration | None = None
    """How long after the isolation began. It is taken only while the breach lasts."""
    cpu: Quantity | None = None
    """For ThrottleCPU, the cores that are left."""
    memory: Quantity | None = None
    """For LimitMemory, the limit."""

    @model_validator(mode="after")
    def _has_its_amount(self) -> Self:
        for field, (type_, least, most) in _AMOUNTS.items():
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
    ttl: Annotated[Duration, AfterValidator(_within_a_day)] = "1h"
    """How long it lasts at most. A node keeps to this even without the hub."""


class Budget(Model):
    """What must hold for an isolation to begin, and again before a Destroy."""

    max_isolated: Annotated[
        int | str, PlainValidator(_count_or_share, json_schema_input_type=int | str)
    ] = "25%"
    """How many of a tenant's pods in one cluster. A share is rounded down, but not to 0."""
    min_healthy: Annotated[OmitEmpty[int], Field(ge=0)] = 0
    """How many replicas of the pod's controller must be left, ready and not isolated."""
    ignore_disruption_budgets: OmitEmpty[bool] = False
    """Otherwise a tenant's PodDisruptionBudget can shield its pods."""
    ignore_room: OmitEmpty[bool] = False
    """Destroy a replica even if no node has room for another."""

    def most_of(self, pods: int) -> int:
        if isinstance(self.max_isolated, int):
            return self.max_isolated
        return max(1, pods * int(self.max_isolated.removesuffix("%")) // 100)


class Rules(Model):
    """The part of a policy that a task is pinned to."""

    dry_run: OmitEmpty[bool] = False
    """Run every check, and only record what would be done."""
    priority: int = 0
    """Of the policies that match, the highest is taken. It also orders equally severe tasks."""
    actions: Annotated[list[Action], Field(min_length=1, max_length=16)]
    release: Release = Field(default_factory=Release)
    budget: Budget = Field(default_factory=Budget)
    retry_for: Annotated[Duration, AfterValidator(_within_a_day)] = "30s"
    """How long a failing step is tried before it is rolled back, or a Destroy is forced."""

    @model_validator(mode="after")
    def _can_all_be_taken(self) -> Self:
        for at, (earlier, action) in enumerate(pairwise(self.actions), start=1):
            if earlier.type == "Destroy":
                raise FieldError("actions", at, message="nothing can follow a Destroy")
            if action.delay < earlier.delay:
                cause = f"must be at least {earlier.after}: each counts from the isolation's start"
                raise FieldError("actions", at, "after", message=cause)
        for (_, earlier), (at, action) in combinations(enumerate(self.actions), 2):
            if earlier.type == action.type and not action.is_tighter_than(earlier):
                raise FieldError("actions", at, message=f"adds nothing to the earlier {earlier}")
        if self.actions[-1].delay >= parse_duration(self.release.ttl):
            cause = f"is never reached, since release.ttl is {self.release.ttl}"
            raise FieldError("actions", len(self.actions) - 1, "after", message=cause)
        return self

    @property
    def destroys(self) -> bool:
        return self.actions[-1].type == "Destroy"
