"""What `tenantry doctor` says about each reason in a status: what failed, and the fix. No I/O.

A status gives a reason, such as WebhookDenied, and a subject, such as the webhook's name. A `Cause`
adds advice and a `Link`: the component at fault, on the path from the hub's API to an object in a
member cluster. `Vitals` is the health of etcd and of the hub's replicas.
"""

from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import READY
from federation.model.resource import UNKNOWN_FIELD
from federation.vitals import Vitals
from tenantry.doctor.chain import Cause, Link
from tenants.labels import OUR_QUOTAS

LATER_RELEASE = Cause(
    Link.OBJECT,
    "",
    "a later release of Tenantry wrote fields that this one does not know",
    "upgrade the hub, its agents and this command to that release",
)
PENDING_RESTORE = Cause(
    Link.SHARD_OWNER,
    "",
    "a restore awaits acceptance, so nothing is written to members",
    "read `tenantry restore diff`, then run `tenantry restore accept`",
)

_JOIN = "`tenantry cluster join {cluster} --member-kubeconfig FILE`"
_RBAC = f"restore its rights: run {_JOIN} again, or apply manifests/chart/member-rbac.yaml there"
_REACH = "see that its API server answers, and that the hub can reach it"
_BOUNDARY = (
    Link.ADMISSION,
    "the tenant's boundary refuses a write",
    "change what it objects to, or widen the tenant's spec.isolation",
)
"""For a denial by one of the admission policies with which Tenantry isolates tenants."""
_NODE_AGENT = (
    Link.AGENT,
    "a node agent is missing or cannot be reached",
    "install the chart there with nodeAgent.enabled, and open its port; then delete the task",
)

_IN_A_MEMBER = {
    "WebhookUnavailable": (
        Link.ADMISSION,
        "the webhook {subject} does not answer",
        "repair it, or have its configuration leave out objects managed by tenantry",
    ),
    "WebhookDenied": (
        Link.ADMISSION,
        "the webhook {subject} refuses a write",
        "exempt the account tenantry-system/tenantry-hub there, or change what it objects to",
    ),
    "PolicyDenied": (
        Link.ADMISSION,
        "the policy {subject} refuses a write",
        "change what it objects to, or add an exemption to it",
    ),
    "QuotaExceeded": (
        Link.BUDGET,
        "the ResourceQuota {subject}, which is not the hub's, is exhausted",
        "raise or delete it",
    ),
    "RBACDenied": (Link.CREDENTIALS, "the hub's account may not {subject}", _RBAC),
    "APINotServed": (
        Link.MEMBER,
        "the API for {subject} is not served",
        "enable it in the API server's --runtime-config; members need Kubernetes 1.30 or later",
    ),
    "RequiredAPIMissing": (
        Link.MEMBER,
        "{subject} is not served",
        "install it there, or take it out of spec.placement.requiredAPIs",
    ),
    "HeldByFinalizer": (
        Link.MEMBER,
        "a deletion is held by the finalizer {subject}",
        "repair the controller that owns it, or remove it from the objects there",
    ),
    "AwaitingQuotaController": (
        Link.QUOTA_CONTROLLER,
        "the cluster's quota controller does not publish quotas",
        "see that kube-controller-manager runs there, has its lease, and reaches every API group",
    ),
    "NamespaceLeftBehind": (
        Link.OBJECT,
        "the namespace {subject} holds what a deleted tenant of this name left",
        "set spec.adopt to give this team the old data and Secrets, or destroy them with "
        "`kubectl delete namespace {subject}` in the member",
    ),
    "NamespaceExists": (
        Link.OBJECT,
        "the namespace {subject} exists, and is not the tenant's",
        "set spec.adopt, at first with `enforcement: Observe`, or choose another name",
    ),
    "PodSecurityViolation": (
        Link.ADMISSION,
        "a pod breaks the Pod Security level {subject}",
        "change the pod as the message says, or the tenant's spec.isolation.podSecurity",
    ),
    "NotOwned": (
        Link.OBJECT,
        "{subject} exists, and belongs to somebody else",
        "delete it in the member, or use another name",
    ),
    "NodesTooSmall": (
        Link.OBJECT,
        "no node is large enough for one replica",
        "lower the pod's requests, or add larger nodes; `kubectl describe cluster {cluster}` "
        "shows the node pools",
    ),
    "RegoWebhookMissing": (
        Link.AGENT,
        "there is no webhook for Rego",
        "install the chart there with agent.webhook",
    ),
    "NodeAgentMissing": _NODE_AGENT,
    "NodeAgentUnreachable": _NODE_AGENT,
}

_OF_A_CLUSTER = {
    "NoAgent": (
        Link.AGENT,
        "see its log in tenantry-system; if it is locked out, `tenantry cluster invite {cluster}`",
    ),
    "AgentTooOld": (
        Link.AGENT,
        "upgrade the agent in {cluster} to the hub's release; "
        "until then the cluster keeps enforcing what it has",
    ),
    "CredentialRejected": (Link.CREDENTIALS, f"give the hub a new token: run {_JOIN} again"),
    "Forbidden": (Link.CREDENTIALS, _RBAC),
    "OwnedByAnotherHub": (Link.MEMBER, f"run {_JOIN} with --takeover, or delete the Cluster"),
    "WrongCluster": (Link.MEMBER, "correct spec.endpoint, or delete the Cluster"),
    "Unreachable": (Link.MEMBER, _REACH),
    "WatchFailed": (Link.MEMBER, _REACH),
}


def in_a_member(cluster: str, reason: str, subject: str = "") -> Cause | None:
    """The cause behind a reason that a cluster has reported. None if there is no special advice."""
    if reason == UNKNOWN_FIELD:
        return LATER_RELEASE
    if reason not in _IN_A_MEMBER or (reason == "QuotaExceeded" and subject in OUR_QUOTAS):
        return None
    is_ours = subject.startswith("tenantry-") and not subject.startswith("tenantry-policy")
    link, what, fix = _BOUNDARY if reason == "PolicyDenied" and is_ours else _IN_A_MEMBER[reason]
    names = {"cluster": cluster, "subject": subject}
    return Cause(link, cluster, what.format_map(names), fix.format_map(names))


def of_a_cluster(cluster: Cluster) -> Cause | None:
    """Why a cluster is not Ready."""
    status, name = cluster.status, cluster.name
    if (ready := status.condition(READY)) is None or status.ready:
        return None
    if cause := in_a_member(name, status.cause, status.subject):
        return cause
    link, fix = _OF_A_CLUSTER.get(ready.reason, (Link.MEMBER, "see the hub's log for {cluster}"))
    what, expiry = ready.message, status.token_expires_at
    if link is Link.CREDENTIALS and expiry and expiry <= now():
        what = f"the hub's token expired at {expiry:%FT%TZ}"
    return Cause(link, name, what, fix.format(cluster=name))


def of_the_quota_webhook(cluster: Cluster) -> Cause | None:
    """Why a cluster does not call the webhook through which new pods and claims ask for quota."""
    state = cluster.status.quota_on_demand
    if not (state and state.reason and cluster.status.ready):
        return None
    effect = (
        "pods that the default limits make invalid are not mended"
        if state.state == "Active"
        else "what is created directly cannot ask for quota"
    )
    return Cause(Link.ADMISSION, cluster.name, f"{effect}: {state.message}", state.fix)


def of_the_hub(vitals: Vitals) -> Cause | None:
    """A fault of the hub that stops every change."""
    if vitals.space and vitals.space.has_alarm:
        return Cause(Link.ETCD, "", *vitals.space.cause_and_fix)
    if vitals.store and not vitals.has_quorum:
        silent = ", ".join(vitals.silent) or "none listed"
        fix = f"bring back a majority of its members; silent: {silent}"
        return Cause(Link.ETCD, "", "etcd has no quorum", fix)
    if vitals.store:
        fix = "see that etcd runs, and that the hub can reach it"
        return Cause(Link.ETCD, "", vitals.store, fix)
    return of_a_missing_role("controllers", vitals)


def of_a_missing_role(role: str, vitals: Vitals) -> Cause | None:
    if any(role in roles for roles in vitals.replicas.values()):
        return None
    what = f"no live replica has the role {role}"
    return Cause(Link.SHARD_OWNER, "", what, f"start a `tenantry serve` with {role} in --roles")


def of_a_spent_budget(tenant: str) -> Cause:
    fix = f"raise spec.quota.hard, or ask for less; `tenantry usage {tenant}` shows what is used"
    return Cause(Link.BUDGET, f"tenant/{tenant}", "its quota is exhausted", fix)


def of_an_unmet_spread(message: str, field: str) -> Cause:
    fix = f"relax spec.placement.spread.{field}, or add clusters to the Tenant's spec.clusters"
    return Cause(Link.OBJECT, "", message, fix)
