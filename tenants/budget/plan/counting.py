"""What a ResourceQuota charges for a pod, a claim, a Service or any other object. No I/O.

These are Kubernetes' own rules, repeated here so that a size can be known before an object is
created, and so that a quota's count can be checked against a list of the objects.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta

from federation.model.base import Document
from federation.model.clock import now
from federation.model.countable import DEVICE_CLASS_SUFFIX
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts, Quantity, highest, parse_amounts, total
from sync.kube.objects import CLAIM, POD, SERVICE, ObjectType
from tenants.budget.plan import resources

_ONE = Quantity(1000)  # A Quantity is in thousandths.
_OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")
_COUNTED_BY_NAME = ("configmaps", "replicationcontrollers", "resourcequotas", "secrets")
_MAX_DEVICES = 32
DEVICE_CLAIMS = ("resource.k8s.io", "resourceclaims")
_BETA_CLASS_ANNOTATION = ("metadata", "annotations", "volume.beta.kubernetes.io/storage-class")


def counted_by(resource: str) -> ObjectType | None:
    """The type of the objects that use this resource, if they are pods, claims or Services."""
    family = resources.family_of(resource).partition("/")[0]
    if family == resources.PODS or resources.bare(resource).startswith("hugepages-"):
        return POD
    if family == resources.CLAIMS:
        return CLAIM
    is_core = "/" not in resource or resource == "count/services"
    if is_core and resources.bare(resource).partition(".")[0] == SERVICE.plural:
        return SERVICE
    return POD if resource.startswith("requests.") else None


def use_of(type_: ObjectType, documents: Iterable[Document]) -> Amounts:
    return total(map(_USE[type_], documents))


def pod_size(spec: Document) -> Amounts:
    use = {"pods": _ONE, "count/pods": _ONE}
    for name, amount in _pod_total(spec, "requests").items():
        use[f"requests.{name}"] = amount
        if name in _OVERCOMMITTABLE or name.startswith("hugepages-"):
            use[name] = amount
    limits = _pod_total(spec, "limits")
    return use | {f"limits.{name}": limits[name] for name in _OVERCOMMITTABLE if name in limits}


def stated(holder: Document, side: str) -> Amounts:
    """The `requests` or the `limits` of a container, or those at the level of a pod's spec."""
    return parse_amounts(lookup(holder, ("resources", side)))


def _pod_total(spec: Document, side: str) -> Amounts:
    """A pod's effective `requests` or `limits`, with init containers, sidecars and overhead."""
    sidecars: Amounts = {}
    at_start: Amounts = {}
    for container in spec.get("initContainers") or ():
        # An init container runs beside the sidecars that started before it. A resource that it does
        # not state can be skipped here, since the total after the loop includes every sidecar.
        own = stated(container, side)
        running = {name: sidecars.get(name, ZERO) + amount for name, amount in own.items()}
        at_start |= highest(running, at_start)
        if container.get("restartPolicy") == "Always":
            sidecars |= running
    containers = (stated(container, side) for container in spec["containers"])
    found = highest(at_start, total([sidecars, *containers])) | stated(spec, side)
    overhead = parse_amounts(spec.get("overhead"))
    return total([found, overhead if side == "requests" else resources.only(overhead, found)])


def _pod_use(pod: Document) -> Amounts:
    metadata = pod["metadata"]
    has_ended = lookup(pod, ("status", "phase")) in ("Succeeded", "Failed")
    if "deletionTimestamp" in metadata:
        grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        has_ended |= now() > datetime.fromisoformat(metadata["deletionTimestamp"]) + grace
    return {"count/pods": _ONE} if has_ended else pod_size(pod["spec"])


def ephemeral_claims(spec: Document) -> dict[str, Document]:
    """The claim templates of a pod's generic ephemeral volumes, by the volumes' names."""
    return {
        volume["name"]: template
        for volume in spec.get("volumes") or ()
        if (template := lookup(volume, ("ephemeral", "volumeClaimTemplate")))
    }


def claim_size(claim: Document) -> Amounts:
    sizes = (("spec", "resources", "requests"), ("status", "allocatedResources"))
    size = highest(*(parse_amounts(lookup(claim, path)) for path in sizes))["storage"]
    use = {"persistentvolumeclaims": _ONE, "requests.storage": size}
    if class_ := lookup(claim, _BETA_CLASS_ANNOTATION) or claim["spec"].get("storageClassName"):
        prefix = f"{class_}.storageclass.storage.k8s.io/"
        use |= {prefix + name: amount for name, amount in use.items()}
    return use | {"count/persistentvolumeclaims": _ONE}


def service_size(service: Document) -> Amounts:
    spec = service["spec"]
    allocates = spec.get("type") == "NodePort" or (
        spec.get("type") == "LoadBalancer" and spec.get("allocateLoadBalancerNodePorts", True)
    )
    node_ports = sum(bool(allocates or port.get("nodePort")) for port in spec.get("ports") or ())
    return {
        "count/services": _ONE,
        "services": _ONE,
        "services.nodeports": _ONE * node_ports,
        "services.loadbalancers": _ONE * (spec.get("type") == "LoadBalancer"),
    }


def object_size(group: str, plural: str, document: Document) -> Amounts:
    """What a new object of any kind is charged."""
    size = {f"count/{plural}.{group}".removesuffix("."): _ONE}
    if group == "" and plural in _COUNTED_BY_NAME:
        return size | {plural: _ONE}
    if (group, plural) == DEVICE_CLAIMS:
        return size | _devices(document)
    for type_, use in _USE.items():
        if (type_.group, type_.plural) == (group, plural):
            return size | use(document)
    return size


def objects_counted(resource: str) -> tuple[str, str]:
    """The API group and the plural of the objects that use this resource."""
    if type_ := counted_by(resource):
        return type_.group, type_.plural
    if resource.endswith(DEVICE_CLASS_SUFFIX):
        return DEVICE_CLAIMS
    plural, _, group = resource.removeprefix("count/").partition(".")
    return group, plural


def _devices(claim: Document) -> Amounts:
    """A ResourceClaim is charged for every alternative. Asking for all devices counts as 32."""
    charges = []
    for request in lookup(claim, ("spec", "devices", "requests")) or ():
        for choice in request.get("firstAvailable") or [request.get("exactly", request)]:
            resource = f"{choice['deviceClassName']}{DEVICE_CLASS_SUFFIX}"
            charges.append({resource: _ONE * choice.get("count", _MAX_DEVICES)})
    return total(charges)


_USE: Mapping[ObjectType, Callable[[Document], Amounts]] = {
    POD: _pod_use,
    CLAIM: claim_size,
    SERVICE: service_size,
}
