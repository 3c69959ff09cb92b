"""Finds resource names that a ResourceQuota accepts but never counts.

Kubernetes accepts a name such as `count/deployment.apps`, and then silently limits nothing. The hub
refuses such a name in a quota or a price, and suggests the right one.
"""

from federation.errors import suggestion
from federation.model.quantity import Quantity
from federation.model.quota_names import storage_class_of

_NAMESPACED = {
    "": "configmaps endpoints limitranges persistentvolumeclaims pods podtemplates "
    "replicationcontrollers resourcequotas secrets serviceaccounts services",
    "apps": "controllerrevisions daemonsets deployments replicasets statefulsets",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "certificates.k8s.io": "podcertificaterequests",
    "coordination.k8s.io": "leasecandidates leases",
    "discovery.k8s.io": "endpointslices",
    "networking.k8s.io": "ingresses networkpolicies",
    "policy": "poddisruptionbudgets",
    "rbac.authorization.k8s.io": "rolebindings roles",
    "resource.k8s.io": "resourceclaims resourceclaimtemplates",
    "storage.k8s.io": "csistoragecapacities",
}
_BUILT_IN_COUNTS = [
    f"count/{plural}.{group}".removesuffix(".")
    for group, plurals in _NAMESPACED.items()
    for plural in plurals.split()
]
_NEVER_COUNTED_GROUPS = (
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "metrics.k8s.io",
    "node.k8s.io",
    "rbac.k8s.io",
    "scheduling.k8s.io",
)
_NEVER_COUNTED = ("count/events", "count/namespaces", "count/nodes", "count/persistentvolumes")
DEVICE_CLASS_SUFFIX = ".deviceclass.resource.k8s.io/devices"


def counting_problem(resource: str) -> str | None:
    """Why this name would count nothing. A custom resource is accepted: its CRD may come later."""
    if resource.startswith("count/"):
        return _object_count_problem(resource)
    if storage_class_of(resource) is not None:
        is_prefixed = resource.startswith(("requests.", "limits."))
        return "must start with the name of the storage class" if is_prefixed else None
    if "/" in resource:
        return _extended_problem(resource)
    _, is_huge, size = resource.partition("hugepages-")
    return _page_size_problem(size) if is_huge else None


def _object_count_problem(resource: str) -> str | None:
    plural, _, group = resource.removeprefix("count/").partition(".")
    if resource in _BUILT_IN_COUNTS:
        return None
    if resource in _NEVER_COUNTED or group in _NEVER_COUNTED_GROUPS:
        return "is never counted: a quota counts only namespaced objects, and no Events"
    same_plural = [name for name in _BUILT_IN_COUNTS if name.partition(".")[0] == f"count/{plural}"]
    if "." in group and group not in _NAMESPACED and not group.startswith("v1."):
        return None if resource.islower() else f'must be in lower case: "{resource.lower()}"'
    hint = (
        f'; did you mean "{same_plural[0]}"?'
        if same_plural
        else suggestion(resource, _BUILT_IN_COUNTS)
    )
    return f"names no namespaced resource{hint or '; write count/<plural>.<API group>'}"


def _extended_problem(resource: str) -> str | None:
    if resource.endswith(DEVICE_CLASS_SUFFIX):
        return None
    name = resource.removeprefix("requests.")
    if name == resource:
        return f'is not a resource that a quota can limit; did you mean "requests.{resource}"?'
    is_reserved = "kubernetes.io/" in name and not name.startswith("deviceclass.resource.")
    if is_reserved or name.startswith(("requests.", "limits.")):
        return "is not the name of an extended resource, such as requests.nvidia.com/gpu"
    return None


def _page_size_problem(size: str) -> str | None:
    try:
        amount = Quantity.parse(size)
    except ValueError:
        amount = Quantity(0)
    if amount.milli > 0 and amount.binary and str(amount) == size:
        return None
    return "names no page size that a node has; write hugepages-2Mi or hugepages-1Gi"
