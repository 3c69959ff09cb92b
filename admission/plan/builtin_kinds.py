"""The kinds that Kubernetes itself serves, for working on policies without a cluster.

`tenantry policy import` and `tenantry policy test` have no discovery API to ask, so they look up
the API version, plural and scope of a kind here.
"""

from admission.plan.evaluator import ServedKind

_NAMESPACED = {
    "v1": "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate "
    "ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "networking.k8s.io/v1": "Ingress NetworkPolicy",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding",
    "storage.k8s.io/v1": "CSIStorageCapacity",
}
_CLUSTER_SCOPED = {
    "v1": "Namespace Node PersistentVolume",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "networking.k8s.io/v1": "IngressClass",
    "node.k8s.io/v1": "RuntimeClass",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver CSINode StorageClass VolumeAttachment",
}
CONNECTIONS = {
    "exec": "PodExecOptions",
    "attach": "PodAttachOptions",
    "portforward": "PodPortForwardOptions",
    "proxy": "PodProxyOptions",
}
"""The subresources of a pod that take the operation CONNECT, with their kinds."""


def plural_of(kind: str) -> str:
    """The plural is exact for a built-in kind, and a guess for any other."""
    word = kind.lower()
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word if word == "endpoints" else word + ("es" if word.endswith("s") else "s")


BUILT_IN = {
    kind: ServedKind(api_version, kind, plural_of(kind), namespaced=table is _NAMESPACED)
    for table in (_NAMESPACED, _CLUSTER_SCOPED)
    for api_version, kinds in table.items()
    for kind in kinds.split()
} | {kind: ServedKind("v1", kind, "pods", True, name) for name, kind in CONNECTIONS.items()}
