"""A Tenant's `spec.limits`: the items of a LimitRange, validated as Kubernetes would."""

from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from federation.errors import quoted, suggestion
from federation.model.base import FieldError, Model, OmitEmpty, require_unique
from federation.model.names import QualifiedName
from federation.model.quantity import Amounts, Quantity
from tenants.kinds.quota import check_amount

_OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")
"""The resources whose request may be below the limit."""


def _validate_amounts(amounts: Amounts) -> Amounts:
    for resource, amount in amounts.items():
        check_amount(resource, amount)
    return amounts


Bounds = OmitEmpty[Annotated[dict[QualifiedName, Quantity], AfterValidator(_validate_amounts)]]


class Limit(Model):
    """Bounds and defaults for each container, pod or claim."""

    type: Literal["Container", "Pod", "PersistentVolumeClaim"]
    """What the bounds apply to."""
    min: Bounds = {}
    """The least that may be requested."""
    default_request: Bounds = {}
    """The request of a container that states none."""
    default: Bounds = {}
    """The limit of a container that states none."""
    max: Bounds = {}
    """The highest limit."""
    max_limit_request_ratio: OmitEmpty[dict[QualifiedName, Quantity]] = {}
    """How far a limit may exceed its request."""

    def completed(self) -> Self:
        """This item with the defaults that an API server fills in, so that they are not drift."""
        if self.type != "Container":
            return self
        default = self.max | self.default
        return self.but(default=default, default_request=self.min | default | self.default_request)

    @property
    def _ascending_fields(self) -> dict[str, Amounts]:
        """The fields by their JSON names, in the order in which their amounts must ascend."""
        defaults = {"defaultRequest": self.default_request, "default": self.default}
        return {"min": self.min, **defaults, "max": self.max}

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.type != "Container" and (self.default or self.default_request):
            field = "default" if self.default else "defaultRequest"
            raise FieldError(field, message="only the type Container has defaults")
        is_claim = self.type == "PersistentVolumeClaim"
        if is_claim and "storage" not in self.min | self.max:
            raise FieldError("max", message="a PersistentVolumeClaim needs a min or max of storage")
        known = ("storage",) if is_claim else _OVERCOMMITTABLE
        ratios = {"maxLimitRequestRatio": self.max_limit_request_ratio}
        for field, amounts in (self._ascending_fields | ratios).items():
            for name in amounts:
                if name not in known and "/" not in name and not name.startswith("hugepages-"):
                    hint = suggestion(name, known) or f"; use {', '.join(known)}"
                    raise FieldError(field, name, message=f"is not a resource here{hint}")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for (low_field, lows), (high_field, highs) in combinations(
            self._ascending_fields.items(), 2
        ):
            for name in lows.keys() & highs.keys():
                if lows[name] > highs[name]:
                    message = f"{quoted(lows[name])} is above {high_field}, {quoted(highs[name])}"
                    raise FieldError(low_field, name, message=message)
        for name, ratio in self.max_limit_request_ratio.items():
            low, high = self.min.get(name), self.max.get(name)
            if ratio.milli < 1000 or (low and high and ratio.milli * low.milli > high.milli * 1000):
                message = "must be between 1 and the ratio of max to min"
                raise FieldError("maxLimitRequestRatio", name, message=message)
        full = self.completed()
        for name in full.default.keys() - set(_OVERCOMMITTABLE):
            if full.default[name] != full.default_request[name]:
                raise FieldError("defaultRequest", name, message="must equal the default limit")
        return self


def _one_of_each_type(limits: list[Limit]) -> list[Limit]:
    require_unique(limit.type for limit in limits)
    return limits


Limits = Annotated[list[Limit], AfterValidator(_one_of_each_type)]
