"""What a LimitRange's defaults do to a pod, and correcting those that make it invalid. No I/O.

Kubernetes gives a container the defaults without looking at what else the pod says. So a default
limit can be below the container's own request, and the default requests can add up to more than
the request of the whole pod. Only a default is ever changed here, and only in such a pod.

The quota webhook uses this to correct pods as they are created in a member cluster. The code for
Workloads uses it to predict a pod's size, and to render pod templates that stay valid.
"""

import re
from collections.abc import Collection, Sequence

from federation.model.base import Document
from federation.model.paths import assigned, lookup
from federation.model.quantity import ZERO, written
from tenants.budget.plan.counting import pod_size, stated
from tenants.kinds.limits import Limit

LIMIT_RANGER_NOTE = "kubernetes.io/limit-ranger"

Default = tuple[str, str, str]
"""A container's name, `requests` or `limits`, and a resource."""

_FIELDS = ("containers", "initContainers")
_SIDES = ("requests", "limits")


def defaults_set_on(pod: Document) -> set[Default]:
    """The values that a pod got by default, from the annotation in which LimitRanger lists them."""
    note = lookup(pod, ("metadata", "annotations", LIMIT_RANGER_NOTE)) or ""
    return {
        (container, f"{side}s", name)
        for part in note[:100_000].removeprefix("LimitRanger plugin set:").split(";")
        if (match := re.fullmatch(r" (.+) (request|limit) for (?:init )?container (\S+)", part))
        for names, side, container in [match.groups()]
        for name in names.split(", ")
    }


def defaulted(spec: Document, limits: Sequence[Limit]) -> Document:
    """A pod's spec with all the requests and limits that it will have in the member."""
    return with_valid_defaults(*_with_defaults(spec, limits))


def valid_under(spec: Document, limits: Sequence[Limit]) -> Document:
    """A pod's spec, with explicit resources on each container that the defaults would break."""
    plain, defaults = _with_defaults(spec, limits)
    corrected = with_valid_defaults(plain, defaults)
    for field in _FIELDS:
        for index, container in enumerate(corrected.get(field) or ()):
            if container != plain[field][index]:
                spec = spec | {field: [*spec[field][:index], container, *spec[field][index + 1 :]]}
    return spec


def with_valid_defaults(spec: Document, defaults: Collection[Default]) -> Document:
    """Correct these default values in a spec, where they conflict with what the pod states."""
    pod_requests, pod_limits = (stated(spec, side) for side in _SIDES)
    summed = pod_size({key: spec[key] for key in _FIELDS if spec.get(key)})
    # A pod that states only a limit can request no more than that.
    over_pod_level = {
        name
        for name, amount in (pod_limits | pod_requests).items()
        if summed.get(f"requests.{name}", ZERO) > amount
    }

    def corrected(container: Document) -> Document:
        requests, limits = (stated(container, side) for side in _SIDES)
        for name in over_pod_level:
            if (container.get("name"), "requests", name) in defaults:
                # If the request were left out, it would become equal to the container's limit.
                container = assigned(container, ("resources", "requests", name), "0")
                requests[name] = ZERO
        for name, limit in limits.items():
            valid = max(requests.get(name, ZERO), min(limit, pod_limits.get(name, limit)))
            if valid != limit and (container.get("name"), "limits", name) in defaults:
                container = assigned(container, ("resources", "limits", name), str(valid))
        return container

    return spec | {key: [*map(corrected, spec[key])] for key in _FIELDS if spec.get(key)}


def _with_defaults(spec: Document, limits: Sequence[Limit]) -> tuple[Document, set[Default]]:
    rule = next((limit.completed() for limit in limits if limit.type == "Container"), None)
    given = {"requests": rule.default_request, "limits": rule.default} if rule else {}
    defaults: set[Default] = set()

    def filled_in(container: Document) -> Document:
        own = {side: lookup(container, ("resources", side)) or {} for side in _SIDES}
        own["requests"] = own["limits"] | own["requests"]
        for side, amounts in given.items():
            unstated = amounts.keys() - own[side]
            defaults.update((container.get("name", ""), side, name) for name in unstated)
            own[side] = written(amounts) | own[side]
        return container | {"resources": (container.get("resources") or {}) | own}

    return spec | {key: [*map(filled_in, spec[key])] for key in _FIELDS if spec.get(key)}, defaults
