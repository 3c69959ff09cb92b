"""Telling the cause from what a member or the hub has said. No I/O."""

import re

from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import READY
from federation.store.space import StoreSpace
from federation.vitals import Vitals
from tenantry.doctor.chain import Cause, Link
from tenants.plan.boundary_warnings import EXHAUSTED

_JOIN = "`tenantry cluster join {cluster} --member-kubeconfig FILE`"
_RBAC = f"restore its rights: run {_JOIN} again, or apply manifests/chart/member-rbac.yaml there"
_REACH = "see that its API server answers, and that the hub can reach it"
STALLED = (
    "the cluster's quota controller does not publish quotas",
    "see that kube-controller-manager runs there, holds its lease, and can reach every API group",
)

_SIGNS = (
    (
        r'failed calling webhook "(?P<it>[^"]+)"',
        Link.ADMISSION,
        "the webhook {it} does not answer",
        "repair it, or have its configuration leave out objects managed by tenantry",
    ),
    (
        r'admission webhook "(?P<it>[^"]+)" denied',
        Link.ADMISSION,
        "the webhook {it} refuses a write",
        "exempt the account tenantry-system/tenantry-hub there, or change what it objects to",
    ),
    (
        r"ValidatingAdmissionPolicy 'tenantry-(?!policy)",
        Link.ADMISSION,
        "the tenant's boundary refuses a write",
        "change what it objects to, or widen the tenant's spec.isolation",
    ),
    (
        r"ValidatingAdmissionPolicy '(?P<it>[^']+)'",
        Link.ADMISSION,
        "the policy {it} refuses a write",
        "change what it objects to, or add an exemption to it",
    ),
    (
        rf"(?:exceeded quota:|ResourceQuota(?=.*{EXHAUSTED})) "
        r"(?!tenantry(?:-interim)?,)(?P<it>[^, ]+)",
        Link.BUDGET,
        "the ResourceQuota {it}, which is not the hub's, is exhausted",
        "raise or delete it",
    ),
    (
        r'User "[^"]+" cannot (?P<verb>\w+) resource "(?P<it>[^"]+)"',
        Link.CREDENTIALS,
        "the hub's account may not {verb} {it}",
        _RBAC,
    ),
    (
        r"cannot (?:watch|write) (?P<it>\w+).*(?:could not find the requested resource|HTTP 404)",
        Link.MEMBER,
        "the API for {it} is not served",
        "enable it in the API server's --runtime-config; members need Kubernetes 1.30 or later",
    ),
    (
        r"does not serve (?P<it>[\w./-]+)",
        Link.MEMBER,
        "{it} is not served",
        "install it there, or take it out of spec.placement.requiredAPIs",
    ),
    (
        r"finalizers(?: remaining)?: (?P<it>[\w./-]+)",
        Link.MEMBER,
        "a deletion is held by the finalizer {it}",
        "repair the controller that owns it, or remove it from the objects there",
    ),
    (r"awaits the quota controller", Link.QUOTA_CONTROLLER, *STALLED),
    (
        r"Namespace (?P<it>\S+) already exists and was left by",
        Link.OBJECT,
        "the namespace {it} holds what a deleted tenant of this name left",
        "set spec.adopt to give this team the old data and Secrets, or destroy them with "
        "`kubectl delete namespace {it}` in the member",
    ),
    (
        r"Namespace (?P<it>\S+) already exists",
        Link.OBJECT,
        "the namespace {it} exists, and is not the tenant's",
        "set spec.adopt, at first with `enforcement: Observe`, or choose another name",
    ),
    (
        r"Rego needs",
        Link.AGENT,
        "there is no webhook for Rego",
        "install the chart there with agent.webhook",
    ),
    (
        r"has no node agent|cannot be reached at",
        Link.AGENT,
        "a node agent is missing or cannot be reached",
        "install the chart there with nodeAgent.enabled, and open its port; then delete the task",
    ),
)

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


def recognised(message: str, cluster: str) -> Cause | None:
    for pattern, link, what, fix in _SIGNS:
        if found := re.search(pattern, message):
            return Cause(
                link, cluster, what.format(**found.groupdict()), fix.format(cluster=cluster)
            )
    return None


def of_a_cluster(cluster: Cluster) -> Cause | None:
    ready, name = cluster.status.condition(READY), cluster.name
    if ready is None or cluster.status.ready:
        return None
    if cause := recognised(ready.message, name):
        return cause
    link, fix = _OF_A_CLUSTER.get(ready.reason, (Link.MEMBER, "see the hub's log for {cluster}"))
    what, expiry = ready.message, cluster.status.token_expires_at
    if link is Link.CREDENTIALS and expiry and expiry <= now():
        what = f"the hub's token expired at {expiry:%FT%TZ}"
    return Cause(link, name, what, fix.format(cluster=name))


def of_the_quota_webhook(cluster: Cluster) -> Cause | None:
    state = cluster.status.quota_on_demand
    if not (state and state.message and cluster.status.ready):
        return None
    effect = (
        "pods that the default limits make invalid are not mended"
        if state.state == "Active"
        else "what is created directly cannot ask for quota"
    )
    return Cause(Link.ADMISSION, cluster.name, f"{effect}: {state.message}", state.fix)


def of_the_hub(vitals: Vitals) -> Cause | None:
    """One that stops everything."""
    said = " ".join(each for complaints in vitals.etcd.values() for each in complaints)
    if vitals.space and vitals.space.has_alarm:
        return of_the_space(vitals.space)
    if vitals.store and "no leader" in f"{said} {vitals.store}":
        silent = [url for url, it in vitals.etcd.items() if "not answer" in "".join(it)]
        fix = f"bring back a majority of its members; silent: {', '.join(silent) or 'none listed'}"
        return Cause(Link.ETCD, "", "etcd has no quorum", fix)
    if vitals.store:
        return Cause(
            Link.ETCD, "", vitals.store, "see that etcd runs, and that the hub can reach it"
        )
    return lacking("controllers", vitals)


def of_the_space(space: StoreSpace) -> Cause:
    what, _, fix = space.problem.partition("; ")
    return Cause(Link.ETCD, "", what, fix)


def lacking(role: str, vitals: Vitals) -> Cause | None:
    if any(role in roles for roles in vitals.replicas.values()):
        return None
    what = f"no live replica has the role {role}"
    return Cause(Link.SHARD_OWNER, "", what, f"start a `tenantry serve` with {role} in --roles")
