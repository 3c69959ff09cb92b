"""The node agent's watch on the pods of its node, and its checks of an order against a pod.

An order (`NodeOrder`) asks the agent to throttle, cut off, pause or kill one pod of a tenant. The
agent checks it against the API server's view of the pod before it acts.
"""

from collections.abc import Collection, Iterable

from federation.errors import quoted
from federation.model.base import Document
from federation.model.names import is_system_namespace
from federation.model.paths import lookup
from governance.kinds.rules import Action
from governance.node.cgroups import NotRunning
from governance.node.protocol import ACTION_UNSUPPORTED, NodeOrder, OrderRefused
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import NAMESPACE, POD, is_terminating, metadata_only, name_of
from tenants.labels import BOUNDARY, tenant_of


class NodePods:
    def __init__(self, client: Client, node: str, plain_runtimes: Collection[str]) -> None:
        self.pods = Informer(client, WatchSpec(POD, "", {"fieldSelector": f"spec.nodeName={node}"}))
        of_tenants = WatchSpec(NAMESPACE, "", {"labelSelector": BOUNDARY}, trim=metadata_only)
        self.namespaces = Informer(client, of_tenants)
        self._runtimes = plain_runtimes

    def find(self, uid: str) -> Document | None:
        return next((pod for pod in self.pods if pod["metadata"]["uid"] == uid), None)

    def is_terminating(self, uid: str) -> bool:
        """Whether the pod is being deleted, or is missing from a watch that is healthy."""
        if pod := self.find(uid):
            return is_terminating(pod)
        return self.pods.tried.is_set() and not self.pods.error

    def validate(self, order: NodeOrder) -> None:
        """Refuse an order for a pod that is not the tenant's, or on which it would not work."""
        for informer in (self.pods, self.namespaces):
            informer.require_synced()
        if (pod := self.find(order.pod)) is None:
            raise NotRunning("the pod is not on this node")
        name = pod["metadata"]["namespace"]
        namespace = self.namespaces.get(name)
        owner = tenant_of(namespace) if namespace else None
        if is_system_namespace(name) or owner != order.tenant:
            message = f"{pod_name(pod)} is not a pod of the tenant {quoted(order.tenant)}"
            raise OrderRefused(message, reason="PodNotOwned")
        if why := why_unsupported(order.actions, order.container, pod["spec"], self._runtimes):
            raise OrderRefused(f"{pod_name(pod)} {why}", reason=ACTION_UNSUPPORTED)


def why_unsupported(
    actions: Iterable[Action], target: str | None, pod: Document, plain_runtimes: Collection[str]
) -> str | None:
    """Why an action on the pod, or on its container `target`, cannot be enforced reliably.

    `pod` is the pod's spec. `plain_runtimes` are the runtime classes that, unlike gVisor or Kata,
    use the node's own cgroups and network stack.
    """
    types, runtime = {action.type for action in actions}, pod.get("runtimeClassName")
    lists = ("containers", "initContainers", "ephemeralContainers")
    containers = {entry["name"]: entry for key in lists for entry in pod.get(key, ())}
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
        capabilities = lookup(context, ("capabilities", "add")) or ()
        added = {capability.upper().removeprefix("CAP_") for capability in capabilities}
        if context.get("privileged") or added & {"NET_ADMIN", "ALL"}:
            return f"has a container, {name}, that could lift IsolateNetwork: it has NET_ADMIN"
    return None


def pod_name(pod: Document) -> str:
    return f"{pod['metadata']['namespace']}/{name_of(pod)}"


def container_ids(pod: Document) -> dict[str, str]:
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    statuses = (status for key in lists for status in pod["status"].get(key, ()))
    started = (status for status in statuses if status.get("containerID"))
    return {status["name"]: status["containerID"].rpartition("/")[2] for status in started}
