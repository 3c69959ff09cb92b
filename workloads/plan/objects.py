"""Rendering the objects that one cluster runs for a Workload. No I/O.

A member's worker calls this. The input is the cluster's allotment in the Workload's plan: a version
of the manifests and a number of replicas. Rendering adds the cluster's patches, the tenant's node
pool and Tenantry's labels. During a WorkloadMove it also adds the target's empty claims, and the
Jobs that checksum the data.
"""

from federation.kinds.cluster import Cluster
from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from sync.kube.drift import with_digest
from sync.kube.objects import JOB, MANAGED_BY, labels_of
from tenants.budget.plan.defaulting import valid_under
from tenants.kinds.isolation import Isolation
from tenants.kinds.plan import TenantPlanSpec
from tenants.labels import TENANT, WORKLOAD
from workloads.kinds.manifests import controller_in, replicas_field, title
from workloads.kinds.workload_plan import Checksum, WorkloadPlan
from workloads.plan.variant import POD_SPEC, claims_for, in_pool, objects_for

CHECKED_CLAIM = "tenantry.io/checked-claim"
"""Annotates a checksum Job with the claim that it reads."""
JOB_SPEC = "tenantry.io/job-spec"
"""Annotates a Job with a digest of its spec. A Job is immutable, so a changed one is replaced."""
JOB_DIGEST = ("metadata", "annotations", JOB_SPEC)

_TEMPLATE_LABELS = ("spec", "template", "metadata", "labels")
# One SHA-256 over a volume's directory names, symlink targets and file contents.
_CHECKSUM_SCRIPT = r"""
set -eo pipefail
cd /data
everything() { find . -path ./lost+found -prune -o "$@"; }
{
  everything -type d -print0 | sort -z
  everything -type l -print0 | sort -z | xargs -0 -r -n 1 sh -c 'printf "%s\0" "$0"; readlink "$0"'
  everything -type f -print0 | sort -z | xargs -0 -r sha256sum
} | sha256sum | cut -c 1-64 > /dev/termination-log
"""


def render(plan: WorkloadPlan, cluster: Cluster, owner: TenantPlanSpec) -> list[Document]:
    """Secrets come out with tokens in place of their values. A bad patch raises `ValueError`."""
    allotment = plan.spec.allotments[cluster.name]
    isolation = owner.version_on(cluster).on(cluster).isolation
    manifests = objects_for(plan.spec.versions[allotment.version], cluster, isolation)
    controller = controller_in(manifests)
    found = [manifest for manifest in manifests if manifest is not controller]
    move = plan.spec.move
    if move and move.target == cluster.name and not allotment.replicas:
        # A StatefulSet makes its claims only with its pods, and the data must be there before.
        claims = filter(None, claims_for(manifests, allotment.peak).values())
        found = [*{title(manifest): manifest for manifest in (*found, *claims)}.values()]
    if controller:
        labels = (lookup(controller, _TEMPLATE_LABELS) or {}) | {WORKLOAD: plan.name}
        labelled = assigned(controller, _TEMPLATE_LABELS, labels)
        if controller["kind"] == JOB.kind:
            # A Job's template is immutable, so it is not adjusted to the tenant's LimitRange
            # defaults as below. A webhook corrects its pods instead.
            labelled = assigned(labelled, JOB_DIGEST, digest(labelled["spec"]))
        else:
            pod = valid_under(lookup(controller, POD_SPEC), owner.limits_on(cluster))
            labelled = assigned(labelled, POD_SPEC, pod)
        found.append(assigned(labelled, replicas_field(controller), allotment.replicas))
    if checksum := allotment.checksum:
        pod = lookup(controller, POD_SPEC) or {}
        found += [_checksum_job(checksum, claim, pod, isolation) for claim in checksum.claims]
    return [_with_our_metadata(plan, manifest) for manifest in found]


def _with_our_metadata(plan: WorkloadPlan, manifest: Document) -> Document:
    """Add the namespace, Tenantry's labels, and (`with_digest`) a digest for detecting drift."""
    labels = labels_of(manifest) | MANAGED_BY | {TENANT: plan.tenant, WORKLOAD: plan.name}
    metadata = manifest["metadata"] | {"namespace": plan.spec.namespace, "labels": labels}
    return with_digest(manifest | {"metadata": metadata})


def _checksum_job(checksum: Checksum, claim: str, pod: Document, isolation: Isolation) -> Document:
    """It runs where the workload's pods do and as their user, and so can read what they can."""
    node_choice = ("nodeSelector", "tolerations", "runtimeClassName")
    inherited = ("securityContext", *node_choice, "imagePullSecrets")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
    container = {
        "name": "checksum",
        "image": checksum.image,
        "imagePullPolicy": "Always" if isolation.always_pull_images else "IfNotPresent",
        "command": ["sh", "-c", _CHECKSUM_SCRIPT],
        "securityContext": pod.get("containers", [{}])[0].get("securityContext", {}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True}],
    }
    spec = in_pool({key: pod[key] for key in inherited if key in pod}, isolation) | {
        "automountServiceAccountToken": False,
        "containers": [container],
        "restartPolicy": "Never",
        "volumes": [volume],
    }
    name = f"checksum-{checksum.token}-{digest(claim)[:8]}"
    metadata = {"name": name, "annotations": {CHECKED_CLAIM: claim}}
    return JOB.new(metadata, spec={"backoffLimit": 0, "template": {"spec": spec}})
