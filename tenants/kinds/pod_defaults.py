"""The default requests and limits that go into a tenant's LimitRange. No I/O.

A plain pod is one that states no requests or limits. The defaults are chosen so that it can start,
and is counted, under the tenant's budget (`spec.quota`) and its own bounds (`spec.limits`).

The hub uses them to validate a Tenant and to size its pods, and a member's worker to write the
LimitRange.
"""

from collections.abc import Iterator, Sequence

from federation.model.quantity import Amounts, Quantity, parse_amounts
from federation.model.quota_names import canonical
from tenants.kinds.limits import Limit

_DEFAULT_REQUESTS = parse_amounts({"cpu": "100m", "memory": "128Mi", "ephemeral-storage": "128Mi"})
_DEFAULT_LIMITS = parse_amounts({"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "1Gi"})
_LOWEST_LIMITS = parse_amounts({"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "16Mi"})
"""A default limit is not lowered below these, since no container would start."""
_ALWAYS_REQUESTED = ("cpu", "memory")


def effective_limits(stated: Sequence[Limit] | None, budget: Amounts) -> list[Limit]:
    """The stated LimitRange items, with the defaults that a plain pod needs besides.

    A quota refuses a pod that does not state its CPU or memory, and does not count one that omits
    its ephemeral storage. A LimitRange refuses one that omits what it bounds.
    """
    container, pod = (_of_type(stated or (), type_) for type_ in ("Container", "Pod"))
    given, budgeted = container.completed(), _by_canonical_name(budget)
    requests: Amounts = {}
    limits: Amounts = {}
    for name in _DEFAULT_REQUESTS:
        ratios = _nonzero_amounts(
            name, container.max_limit_request_ratio, pod.max_limit_request_ratio
        )
        ratio = min(ratios, default=None)
        needs_limit = f"limits.{name}" in budgeted or name in pod.max or ratio is not None
        is_usual = stated is None and name in _ALWAYS_REQUESTED
        if not (needs_limit or is_usual or f"requests.{name}" in budgeted or name in pod.min):
            continue
        ceilings = [*_nonzero_amounts(name, pod.max), *_nonzero_amounts(f"limits.{name}", budgeted)]
        if (request := given.default_request.get(name)) is None:
            fitting = min(
                [
                    _DEFAULT_REQUESTS[name],
                    *ceilings,
                    *_nonzero_amounts(f"requests.{name}", budgeted),
                ]
            )
            request = requests[name] = max([fitting, *_nonzero_amounts(name, pod.min)])
        if needs_limit and name not in given.default:
            by_ratio = [Quantity(request.milli * ratio.milli // 1000)] if ratio else []
            wanted = max(min([_DEFAULT_LIMITS[name], *ceilings]), _LOWEST_LIMITS[name])
            limits[name] = max(request, min([wanted, *by_ratio]))
    if not (requests or limits):
        return list(stated or ())
    requests, limits = container.default_request | requests, container.default | limits
    completed = container.but(default_request=requests, default=limits)
    return [completed, *(limit for limit in stated or () if limit.type != "Container")]


def plain_pod(limits: Sequence[Limit]) -> Amounts:
    """What a pod with one container that states nothing is charged, by a quota's names."""
    container = _of_type(limits, "Container").completed()
    sides = {"requests": container.default_request, "limits": container.default}
    return {f"{side}.{name}": sides[side][name] for side in sides for name in sides[side]}


def plain_pod_conflicts(limits: Sequence[Limit]) -> Iterator[str]:
    """How the defaults of these items break the bounds of the same items."""
    container, pod = _of_type(limits, "Container").completed(), _of_type(limits, "Pod")
    requests, defaults = container.default_request, container.default
    for name, least in pod.min.items():
        if name not in requests or requests[name] < least:
            yield f"it requests {name}={requests.get(name, 0)}, and a Pod's min is {least}"
    for name, most in pod.max.items():
        if name not in defaults or defaults[name] > most:
            yield f"its limit is {name}={defaults.get(name, 'none')}, and a Pod's max is {most}"
    for item in (container, pod):
        for name, ratio in item.max_limit_request_ratio.items():
            request, limit = requests.get(name), defaults.get(name)
            if not (request and limit) or limit.milli * 1000 > request.milli * ratio.milli:
                yield f"its {name} is outside the maxLimitRequestRatio of {ratio}"


def _of_type(limits: Sequence[Limit], type_: str) -> Limit:
    empty = Limit.model_validate({"type": type_})
    return next((limit for limit in limits if limit.type == type_), empty)


def _by_canonical_name(budget: Amounts) -> Amounts:
    """If a budget names a resource twice, as `cpu` and `requests.cpu`, the lower amount wins."""
    descending = sorted(budget, key=lambda name: -budget[name].milli)
    return {canonical(name): budget[name] for name in descending}


def _nonzero_amounts(name: str, *parts: Amounts) -> list[Quantity]:
    """The amounts other than 0. A budget of 0 stops all pods on purpose, and bounds no default."""
    return [part[name] for part in parts if name in part and part[name].milli]
