"""The pods of this node as the API server has them, and which orders they cannot take."""

from collections.abc import Collection, Iterable

from federation.errors import TenantryError, quoted
from federation.model.base import Document
from federation.model.names import is_system_namespace
from federation.model.paths import lookup
from governance.kinds.rules import Action
from governance.node.protocol import NodeOrder, Refusal
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import NAMESPACE, POD, is_terminating, metadata_only, name_of
from tenants.labels import BOUNDARY, tenant_of


class NodePods:
    def __init__(self, client: Client, node: str, plain_runtimes: Collection[str]) -> None:
        self.pods = Informer(client, WatchSpec(POD, "", {"fieldSelector": f"spec.nodeName={node}"}))
        self.namespaces = Informer(
            client, WatchSpec(NAMESPACE, "", {"labelSelector": BOUNDARY}, trim=metadata_only)
        )
        self._plain_runtimes = plain_runtimes

    def find(self, uid: str) -> Document | None:
        return next((each for each in self.pods if each["metadata"]["uid"] == uid), None)

    def is_leaving(self, uid: str) -> bool:
        if pod := self.find(uid):
            return is_terminating(pod)
        return self.pods.tried.is_set() and not self.pods.problem

    def vet(self, order: NodeOrder) -> None:
        """Whose pod it is, is not taken from the caller."""
        for informer in (self.pods, self.namespaces):
            informer.require_synced()
        if (pod := self.find(order.pod)) is None:
            raise TenantryError("the pod is not on this node")
        name = pod["metadata"]["namespace"]
        namespace = self.namespaces.get(name)
        owner = tenant_of(namespace) if namespace else None
        if is_system_namespace(name) or owner != order.tenant:
            raise Refusal(f"{title(pod)} is not a pod of the tenant {quoted(order.tenant)}")
        if bypass := bypassed(order.actions, order.container, pod["spec"], self._plain_runtimes):
            raise Refusal(f"{title(pod)} {bypass}")


def bypassed(
    actions: Iterable[Action], target: str | None, pod: Document, plain_runtimes: Collection[str]
) -> str | None:
    """Why an action on the pod, or on its container `target`, would only seem to be in force."""
    types, runtime = {each.type for each in actions}, pod.get("runtimeClassName")
    lists = ("containers", "initContainers", "ephemeralContainers")
    containers = {each["name"]: each for key in lists for each in pod.get(key, ())}
    is_sandboxed = runtime is not None and runtime not in plain_runtimes
    if target and target not in containers:
        return f"has no container {quoted(target)}"
    if "Destroy" in types:
        return None
    if target and is_sandboxed and types - {"IsolateNetwork"}:
        return f"has the runtime class {runtime}, whose containers have no cgroups on the node"
    if "IsolateNetwork" not in types:
        return None
    if pod.get("hostNetwork"):
        return "is on the host's network, which IsolateNetwork cannot cut"
    if is_sandboxed:
        return f"has the runtime class {runtime}, whose traffic can bypass IsolateNetwork"
    for name, container in containers.items():
        context = container.get("securityContext", {})
        added = {
            it.upper().removeprefix("CAP_") for it in lookup(context, ("capabilities", "add")) or ()
        }
        if context.get("privileged") or added & {"NET_ADMIN", "ALL"}:
            return f"has a container, {name}, that could lift IsolateNetwork: it has NET_ADMIN"
    return None


def title(pod: Document) -> str:
    return f"{pod['metadata']['namespace']}/{name_of(pod)}"


def container_ids(pod: Document) -> dict[str, str]:
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    statuses = (each for key in lists for each in pod["status"].get(key, ()))
    return {
        it["name"]: it["containerID"].rpartition("/")[2] for it in statuses if it.get("containerID")
    }
