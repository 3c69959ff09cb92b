"""What pods, claims and services count for in a ResourceQuota, by the rules of Kubernetes."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta

from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts, Quantity, highest, parse_amounts, total
from sync.objects import CLAIM, POD, SERVICE, ObjectType
from tenants.budget import resources

_ONE = Quantity(1000)
_SHAREABLE = ("cpu", "memory", "ephemeral-storage")
_OLD_CLASS = ("metadata", "annotations", "volume.beta.kubernetes.io/storage-class")


def counted_by(resource: str) -> ObjectType | None:
    """The objects whose list gives this resource's use, if they are ones that we may list."""
    family = resources.family_of(resource).partition("/")[0]
    if family == resources.PODS or resources.bare(resource).startswith("hugepages-"):
        return POD
    if family == resources.CLAIMS:
        return CLAIM
    if resources.bare(resource).partition(".")[0] == SERVICE.plural and "/" not in resource:
        return SERVICE
    return POD if resource.startswith("requests.") else None


def use_of(type_: ObjectType, documents: Iterable[Document]) -> Amounts:
    return total(map(_USE[type_], documents))


def pod_size(spec: Document) -> Amounts:
    use = {"pods": _ONE, "count/pods": _ONE}
    for name, amount in _pod_total(spec, "requests").items():
        use[f"requests.{name}"] = amount
        if name in _SHAREABLE or name.startswith("hugepages-"):
            use[name] = amount
    limits = _pod_total(spec, "limits")
    return use | {f"limits.{name}": limits[name] for name in _SHAREABLE if name in limits}


def _pod_total(spec: Document, side: str) -> Amounts:
    def of(holder: Document) -> Amounts:
        return parse_amounts(lookup(holder, ("resources", side)))

    sidecars: Amounts = {}
    at_start: Amounts = {}
    for container in spec.get("initContainers") or ():
        # Only what this container names: for the rest, the sum with all sidecars below is higher.
        running = {name: sidecars.get(name, ZERO) + it for name, it in of(container).items()}
        at_start |= {name: max(it, at_start.get(name, it)) for name, it in running.items()}
        if container.get("restartPolicy") == "Always":
            sidecars |= running
    found = highest(at_start, total([sidecars, *map(of, spec["containers"])])) | of(spec)
    overhead = parse_amounts(spec.get("overhead")).items()
    return total(
        [found, {name: it for name, it in overhead if side == "requests" or name in found}]
    )


def _pod(pod: Document) -> Amounts:
    metadata = pod["metadata"]
    is_over = lookup(pod, ("status", "phase")) in ("Succeeded", "Failed")
    if "deletionTimestamp" in metadata:
        grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        is_over |= now() > datetime.fromisoformat(metadata["deletionTimestamp"]) + grace
    return {"count/pods": _ONE} if is_over else pod_size(pod["spec"])


def claim_size(claim: Document) -> Amounts:
    sizes = (("spec", "resources", "requests"), ("status", "allocatedResources"))
    size = highest(*(parse_amounts(lookup(claim, path)) for path in sizes))["storage"]
    use = {"persistentvolumeclaims": _ONE, "requests.storage": size}
    if class_ := lookup(claim, _OLD_CLASS) or claim["spec"].get("storageClassName"):
        use |= {f"{class_}.storageclass.storage.k8s.io/{name}": it for name, it in use.items()}
    return use | {"count/persistentvolumeclaims": _ONE}


def service_size(service: Document) -> Amounts:
    spec = service["spec"]
    node_ports = sum(bool(port.get("nodePort")) for port in spec.get("ports") or ())
    return {
        "services": _ONE,
        "services.nodeports": _ONE * node_ports,
        "services.loadbalancers": _ONE * (spec.get("type") == "LoadBalancer"),
    }


_USE: Mapping[ObjectType, Callable[[Document], Amounts]] = {
    POD: _pod,
    CLAIM: claim_size,
    SERVICE: service_size,
}
