"""Finding the objects on the hub that are not as they should be, and the cause of each. No I/O.

Causes are chosen by the reasons in each status. Messages are only passed on to the reader.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from admission.kinds.findings import PolicyReport
from admission.kinds.policy import AdmissionPolicy
from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import READY, STALLED, Condition
from federation.model.resource import UNKNOWN_FIELD, Resource
from federation.runtime.cache import FixedViews
from governance.kinds.task import IsolationTask
from tenantry.doctor import causes
from tenantry.doctor.chain import FIRST_AFFECTED, Cause, Link, Symptom
from tenants.budget.plan import status as budget_status
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from workloads.kinds.obstacle import CLUSTER_NOT_READY, INSUFFICIENT_BUDGET, NO_ELIGIBLE_CLUSTER
from workloads.kinds.workload import Workload

_GRACE_PERIOD = timedelta(seconds=10)
"""How long an object may have one of the transient reasons before that is a symptom."""
_TRANSIENT = ("Progressing", "Deleting", "Moving")
_INTENDED = ("RollingOut", "RolloutPaused")
_DENIALS_WITH_BUDGET_LEFT = {
    "NotInBudget": ("a pod needs a resource that its budget omits", "add it to spec.quota.hard"),
    "ShareLimited": (
        "its budget has room, but a namespace may not have more of it",
        "change the min, max or weight in spec.quota.clusters, or spec.quota.mode",
    ),
}


class _OnCluster(NamedTuple):
    """What a status says about one cluster on which an object is not ready."""

    cluster: str
    message: str
    reason: str
    subject: str = ""


def subject_of(resource: Resource) -> str:
    parts = (resource.kind.name.lower(), resource.metadata.namespace, resource.name)
    return "/".join(filter(None, parts))


class SymptomFinder:
    def __init__(self, views: FixedViews, missing_scheduler: Cause | None) -> None:
        self._views = views
        self._missing_scheduler = missing_scheduler
        self._clusters = views.view(Cluster)

    def symptoms(self) -> Iterator[Symptom]:
        for resource in self._views.resources:
            yield from _held_by_a_finalizer(resource)
            if resource.unknown_fields:
                message = f"it has {some(resource.unknown_fields)}"
                yield Symptom(subject_of(resource), message, causes.LATER_RELEASE)
            yield from self._of_kind(resource, subject_of(resource))

    def _of_kind(self, resource: Resource, subject: str) -> Iterator[Symptom]:
        match resource:
            case Cluster(status=status) if cause := causes.of_a_cluster(resource):
                yield Symptom(subject, status.explanation, cause)
            case Tenant():
                yield from self._of_tenant(resource, subject)
            case TenantNamespace() if resource.status.condition(STALLED):
                yield from self._if_not_ready(resource, [])
            case Workload():
                yield from self._of_workload(resource, subject)
            case AdmissionPolicy():
                behind = (state for state in resource.status.clusters if not state.ready)
                yield from self._if_not_ready(
                    resource,
                    [
                        _OnCluster(state.name, state.message, state.reason, state.subject)
                        for state in behind
                    ],
                )
            # A constraint's plan is named KIND.NAME. An AdmissionPolicy has its own status, above.
            case PolicyReport(status=report) if "." in resource.plan and (
                report.reason or report.failure
            ):
                message = report.failure or "it is only audited"
                found = _OnCluster(resource.cluster, message, report.reason, report.subject)
                yield self._on_cluster(resource.plan.replace(".", "/", 1), found)
            case IsolationTask(status=task) if task.phase == "Failed":
                found = _OnCluster(
                    resource.spec.target.cluster, task.message, task.reason, task.subject
                )
                yield self._on_cluster(subject, found)

    def _of_tenant(self, tenant: Tenant, subject: str) -> Iterator[Symptom]:
        behind = []
        for state in tenant.status.clusters:
            if state.reason not in ("", *_INTENDED):
                reason = state.reason if state.reason == CLUSTER_NOT_READY else state.cause
                behind.append(_OnCluster(state.name, state.message, reason, state.subject))
            for foreign in state.exhausted_quotas:
                found = _OnCluster(state.name, foreign.message, "QuotaExceeded", foreign.quota)
                yield self._on_cluster(subject, found)
        yield from self._if_not_ready(tenant, behind)
        yield from self._of_budget(tenant, subject)

    def _of_budget(self, tenant: Tenant, subject: str) -> Iterator[Symptom]:
        status, spent = tenant.status, causes.of_a_spent_budget(tenant.name)
        if uncounted := status.condition(budget_status.NOT_COUNTED):
            what, fix = (
                "a line of its budget counts nothing",
                "correct that line of spec.quota.hard",
            )
            yield Symptom(subject, uncounted.message, Cause(Link.BUDGET, subject, what, fix))
        if over := status.condition(budget_status.OVER_BUDGET):
            yield Symptom(subject, over.message, spent)
        if status.quota is None:
            return
        if stalled := status.condition(budget_status.STALLED):
            for name in status.quota.stalled_clusters:
                yield self._on_cluster(
                    subject, _OnCluster(name, stalled.message, "AwaitingQuotaController")
                )
        is_static = tenant.spec.quota is not None and not tenant.spec.quota.is_dynamic
        for state in () if is_static else status.clusters:
            cluster = self._clusters.get(state.name)
            if cluster and (cause := causes.of_the_quota_webhook(cluster)):
                yield Symptom(subject, f"{state.name}: {cause.what}", cause)
        for shortage in status.quota.shortages:
            if shortage.state == "Denied":
                place = f"{shortage.owner} in {shortage.cluster}/{shortage.namespace}"
                other = _DENIALS_WITH_BUDGET_LEFT.get(shortage.reason or "")
                cause = Cause(Link.BUDGET, subject, *other) if other else spent
                yield Symptom(subject, f"{place}: {shortage.message}", cause)

    def _of_workload(self, workload: Workload, subject: str) -> Iterable[Symptom]:
        status = workload.status
        is_unread = status.observed_generation != workload.metadata.generation
        if self._missing_scheduler and (is_unread or not status.ready):
            return [Symptom(subject, "it is not placed", self._missing_scheduler)]
        # A Workload is written as its tenant's deployer, so the hub's own rights are not at fault.
        behind = [
            _OnCluster(
                state.cluster,
                state.message,
                "" if state.reason == "RBACDenied" else state.reason,
                state.subject,
            )
            for state in status.placements
            if state.message
        ]
        return self._if_not_ready(workload, behind, self._why_not_placed(workload))

    def _why_not_placed(self, workload: Workload) -> Cause | None:
        if (obstacle := workload.status.obstacle) is None:
            return None
        if obstacle.reason == INSUFFICIENT_BUDGET:
            return causes.of_a_spent_budget(workload.tenant)
        for ruled_out in obstacle.clusters:
            if obstacle.reason == NO_ELIGIBLE_CLUSTER and ruled_out.reason == INSUFFICIENT_BUDGET:
                return causes.of_a_spent_budget(workload.tenant)
            if ruled_out.reason == CLUSTER_NOT_READY and (
                lost := self._why_not_ready(ruled_out.cluster)
            ):
                return lost
            if cause := causes.in_a_member(ruled_out.cluster, ruled_out.reason, ruled_out.subject):
                return cause
        return None

    def _if_not_ready(
        self,
        resource: Tenant | TenantNamespace | Workload | AdmissionPolicy,
        behind: list[_OnCluster],
        cause: Cause | None = None,
    ) -> list[Symptom]:
        """One symptom for each cluster that is behind. If none is, one with this cause."""
        subject, ready = subject_of(resource), resource.status.condition(READY)
        if ready is None or resource.is_finalized or _is_fine(ready):
            return []
        if ready.reason == UNKNOWN_FIELD:
            return [Symptom(subject, ready.message, causes.LATER_RELEASE)]
        of_the_whole = Symptom(
            subject, ready.message, cause or _of_the_object(subject, ready.message)
        )
        return [self._on_cluster(subject, found) for found in behind] or [of_the_whole]

    def _on_cluster(self, subject: str, found: _OnCluster) -> Symptom:
        name = found.cluster
        cause = self._why_not_ready(name) or causes.in_a_member(name, found.reason, found.subject)
        if cause is None and found.reason == CLUSTER_NOT_READY:  # This user may not read Clusters.
            fix = f"ask an admin to run `tenantry doctor cluster {name}`"
            cause = Cause(Link.MEMBER, name, found.message, fix)
        return Symptom(
            subject, f"{name}: {found.message}", cause or _of_the_object(subject, found.message)
        )

    def _why_not_ready(self, name: str) -> Cause | None:
        cluster = self._clusters.get(name)
        return causes.of_a_cluster(cluster) if cluster else None


def _is_fine(ready: Condition) -> bool:
    is_recent = now() - ready.last_transition_time < _GRACE_PERIOD
    return (
        ready.status == "True"
        or ready.reason in _INTENDED
        or (ready.reason in _TRANSIENT and is_recent)
    )


def _held_by_a_finalizer(resource: Resource) -> Iterator[Symptom]:
    deleted_at, subject = resource.metadata.deletion_timestamp, subject_of(resource)
    for finalizer in resource.metadata.finalizers if resource.is_finalized else ():
        what = f"a deletion is held by the finalizer {finalizer}"
        fix = "repair the controller that owns it, or take it out of metadata.finalizers"
        yield Symptom(subject, f"deleted at {deleted_at:%FT%TZ}", Cause(Link.OBJECT, "", what, fix))


def _of_the_object(subject: str, message: str) -> Cause:
    """The fallback. It does not name the object, so that those with one message are one problem."""
    kind, *tenant, _ = subject.split("/")
    verb = "tenantry explain" if kind == "workload" else "kubectl describe"
    command = " ".join([verb, kind, FIRST_AFFECTED, *(f"-n {name}" for name in tenant)])
    return Cause(Link.OBJECT, "", message, f"see `{command}`")
