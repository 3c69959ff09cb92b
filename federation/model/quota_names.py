"""Classifies and validates the resource names of a ResourceQuota, such as `requests.cpu`."""

from federation.errors import suggestion
from federation.model.base import FieldError
from federation.model.names import qualified_name

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STANDARD = (
    *_COMPUTE,
    *(f"{side}.{name}" for side in ("requests", "limits") for name in _COMPUTE),
    "requests.storage",
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
)
_HUGE_PAGES = ("hugepages-", "requests.hugepages-")
_PER_STORAGE_CLASS = ".storageclass.storage.k8s.io/"


def is_cpu(resource: str) -> bool:
    return resource in ("cpu", "requests.cpu", "limits.cpu")


def is_bytes(resource: str) -> bool:
    if "/" in resource:
        return resource.endswith(f"{_PER_STORAGE_CLASS}requests.storage")
    return resource.endswith(("memory", "storage")) or resource.startswith(_HUGE_PAGES)


def is_extended(resource: str) -> bool:
    """Whether it is an extended resource such as a GPU, or huge pages."""
    is_named_by_a_vendor = resource.startswith("requests.") and "/" in resource
    return (is_named_by_a_vendor and not is_bytes(resource)) or resource.startswith(_HUGE_PAGES)


def storage_class_of(resource: str) -> str | None:
    class_, marked, _ = resource.partition(_PER_STORAGE_CLASS)
    return class_ if marked else None


def canonical(resource: str) -> str:
    """The full name of a resource: `cpu` is another name for `requests.cpu`."""
    is_short = resource in _COMPUTE or resource.startswith("hugepages-")
    return f"requests.{resource}" if is_short else resource


def check_resource(resource: str) -> None:
    """Refuse a name that no quota can limit. Kubernetes itself accepts any name with a slash."""
    try:
        qualified_name(resource)
    except ValueError as error:
        raise FieldError(resource, message=str(error)) from None
    if "/" not in resource:
        if resource in _STANDARD or resource.startswith(_HUGE_PAGES):
            return
        hint = suggestion(resource, _STANDARD) or '; to count other objects, use "count/<resource>"'
    elif _PER_STORAGE_CLASS in resource:
        if resource.endswith(("/requests.storage", "/persistentvolumeclaims")):
            return
        hint = "; a storage class has requests.storage and persistentvolumeclaims"
    elif resource.startswith(("count/", "requests.")) or ".k8s.io/" in resource:
        return
    else:
        hint = f'; did you mean "requests.{resource.removeprefix("limits.")}"?'
    raise FieldError(resource, message=f"is not a resource that a quota can limit{hint}")
