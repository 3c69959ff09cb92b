"""The Kubernetes types that Tenantry reads or writes in members, and helpers for their objects."""

from dataclasses import dataclass

from federation.model.base import Document
from federation.model.paths import FieldPath
from federation.model.resource import api_path

FIELD_MANAGER = "tenantry"
MANAGED_BY = {"app.kubernetes.io/managed-by": "tenantry"}


@dataclass(frozen=True)
class ObjectType:
    api_version: str
    kind: str
    plural: str
    fixed: tuple[FieldPath, ...] = ()
    """Fields that an apply cannot change or remove. If one is wrong, the object is recreated."""
    grants: str | None = None
    """The field that grants access. It is emptied if a finalizer delays the object's deletion."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, name: str = "", namespace: str = "") -> str:
        return api_path(self.api_version, self.plural, name, namespace)

    def path_of(self, document: Document) -> str:
        return self.path(document["metadata"]["name"], document["metadata"].get("namespace", ""))

    def new(self, metadata: Document, **fields: object) -> Document:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}

    def rule(self, *verbs: str, names: tuple[str, ...] = ()) -> Document:
        """An RBAC rule that allows these verbs on this type."""
        rule = {"apiGroups": [self.group], "resources": [self.plural], "verbs": list(verbs)}
        return rule | ({"resourceNames": list(names)} if names else {})


def name_of(document: Document) -> str:
    return str(document["metadata"]["name"])


def full_title(kind: str, document: Document) -> str:
    """An object as messages name it: `Kind namespace/name`, or `Kind name`."""
    namespace = document["metadata"].get("namespace")
    return f"{kind} {namespace}/{name_of(document)}" if namespace else f"{kind} {name_of(document)}"


def labels_of(document: Document) -> dict[str, str]:
    return document["metadata"].get("labels") or {}


def metadata_only(document: Document) -> Document:
    return {"metadata": document["metadata"]}


def is_terminating(document: Document) -> bool:
    return "deletionTimestamp" in document["metadata"]


_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"


def _narrowing(*section: str) -> tuple[FieldPath, ...]:
    fields = ("namespaceSelector", "objectSelector", "excludeResourceRules")
    return tuple(("spec", *section, field) for field in fields)


ADMISSION_POLICY = ObjectType(
    _ADMISSION,
    "ValidatingAdmissionPolicy",
    "validatingadmissionpolicies",
    fixed=(("spec", "matchConditions"), ("spec", "paramKind"), *_narrowing("matchConstraints")),
)
ADMISSION_BINDING = ObjectType(
    _ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    fixed=(
        ("spec", "paramRef"),
        ("spec", "matchResources", "resourceRules"),
        *_narrowing("matchResources"),
    ),
)
CILIUM_POLICY = ObjectType(
    "cilium.io/v2", "CiliumClusterwideNetworkPolicy", "ciliumclusterwidenetworkpolicies"
)
CLAIM = ObjectType("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CLUSTER_ROLE = ObjectType(_RBAC, "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDING = ObjectType(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
CONFIG_MAP = ObjectType("v1", "ConfigMap", "configmaps")
DAEMON_SET = ObjectType("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENT = ObjectType("apps/v1", "Deployment", "deployments")
DISRUPTION_BUDGET = ObjectType("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
ENDPOINT_SLICE = ObjectType("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENT = ObjectType("v1", "Event", "events")
JOB = ObjectType("batch/v1", "Job", "jobs")
LEASE = ObjectType("coordination.k8s.io/v1", "Lease", "leases")
LIMIT_RANGE = ObjectType("v1", "LimitRange", "limitranges")
MUTATING_WEBHOOK = ObjectType(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
NAMESPACE = ObjectType("v1", "Namespace", "namespaces")
NETWORK_POLICY = ObjectType("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
NODE = ObjectType("v1", "Node", "nodes")
POD = ObjectType("v1", "Pod", "pods")
PRIORITY_CLASS = ObjectType("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
REPLICA_SET = ObjectType("apps/v1", "ReplicaSet", "replicasets")
REPLICATION_CONTROLLER = ObjectType("v1", "ReplicationController", "replicationcontrollers")
RESOURCE_QUOTA = ObjectType(
    "v1", "ResourceQuota", "resourcequotas", fixed=(("spec", "scopes"), ("spec", "scopeSelector"))
)
ROLE = ObjectType(_RBAC, "Role", "roles")
ROLE_BINDING = ObjectType(
    _RBAC, "RoleBinding", "rolebindings", fixed=(("roleRef",),), grants="subjects"
)
RUNTIME_CLASS = ObjectType("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
SECRET = ObjectType("v1", "Secret", "secrets")
SERVICE = ObjectType("v1", "Service", "services")
SERVICE_ACCOUNT = ObjectType("v1", "ServiceAccount", "serviceaccounts")
STATEFUL_SET = ObjectType("apps/v1", "StatefulSet", "statefulsets")
STORAGE_CLASS = ObjectType("storage.k8s.io/v1", "StorageClass", "storageclasses")
VOLUME = ObjectType("v1", "PersistentVolume", "persistentvolumes")
WEBHOOK = ObjectType(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)

OPTIONAL_TYPES = (CILIUM_POLICY,)
"""The types that a member may or may not serve."""
