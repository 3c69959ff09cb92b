"""How `tenantry doctor` finds the unhealthy objects on the hub, and the cause of each. No I/O.

A `Symptom` is one unhealthy object with its `Cause`: the component at fault (a `Link`), what is
wrong, and the fix. Causes are chosen by the reasons in each status. Messages are never parsed, only
shown to the user.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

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
from workloads.kinds.obstacle import (
    CLUSTER_NOT_READY,
    INSUFFICIENT_BUDGET,
    NO_ELIGIBLE_CLUSTER,
    SPREAD_UNSATISFIABLE,
)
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


def subject_of(resource: Resource) -> str:
    parts = (resource.kind.name.lower(), resource.metadata.namespace, resource.name)
    return "/".join(filter(None, parts))


@dataclass(frozen=True)
class SymptomFinder:
    views: FixedViews
    missing_scheduler: Cause | None

    def symptoms(self) -> Iterator[Symptom]:
        for resource in self.views.resources:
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
                yield from _if_not_ready(resource, [])
            case Workload():
                yield from self._of_workload(resource, subject)
            case AdmissionPolicy():
                per_cluster = [
                    self._on_cluster(
                        subject, state.name, state.message, state.reason, state.subject
                    )
                    for state in resource.status.clusters
                    if not state.ready
                ]
                yield from _if_not_ready(resource, per_cluster)
            # A constraint's plan is named KIND.NAME. An AdmissionPolicy has its own status, above.
            case PolicyReport(status=report, plan=plan, cluster=cluster) if "." in plan:
                if report.reason or report.failure:
                    subject = plan.replace(".", "/", 1)
                    message = report.failure or "it is only audited"
                    yield self._on_cluster(subject, cluster, message, report.reason, report.subject)
            case IsolationTask(status=task) if task.phase == "Failed":
                cluster = resource.spec.target.cluster
                yield self._on_cluster(subject, cluster, task.message, task.reason, task.subject)

    def _of_tenant(self, tenant: Tenant, subject: str) -> Iterator[Symptom]:
        per_cluster = []
        for state in tenant.status.clusters:
            symptom = partial(self._on_cluster, subject, state.name)
            if state.reason not in ("", *_INTENDED):
                reason = state.reason if state.reason == CLUSTER_NOT_READY else state.cause
                per_cluster.append(symptom(state.message, reason, state.subject))
            for foreign in state.exhausted_quotas:
                yield symptom(foreign.message, "QuotaExceeded", foreign.quota)
        yield from _if_not_ready(tenant, per_cluster)
        yield from self._of_budget(tenant, subject)

    def _of_budget(self, tenant: Tenant, subject: str) -> Iterator[Symptom]:
        status, spent = tenant.status, causes.of_a_spent_budget(tenant.name)
        if uncounted := status.condition(budget_status.NOT_COUNTED):
            what = "a line of its budget counts nothing"
            fix = "correct that line of spec.quota.hard"
            yield Symptom(subject, uncounted.message, Cause(Link.BUDGET, subject, what, fix))
        if over := status.condition(budget_status.OVER_BUDGET):
            yield Symptom(subject, over.message, spent)
        if status.quota is None:
            return
        if stalled := status.condition(budget_status.STALLED):
            for name in status.quota.stalled_clusters:
                yield self._on_cluster(subject, name, stalled.message, "AwaitingQuotaController")
        is_static = tenant.spec.quota is not None and not tenant.spec.quota.is_dynamic
        for state in () if is_static else status.clusters:
            cluster = self.views.view(Cluster).get(state.name)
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
        is_unobserved = status.observed_generation != workload.metadata.generation
        if self.missing_scheduler and (is_unobserved or not status.ready):
            return [Symptom(subject, "it is not placed", self.missing_scheduler)]
        per_cluster = []
        for state in (placement for placement in status.placements if placement.message):
            # A Workload is written as its tenant's deployer, so the hub's rights are not at fault.
            reason = "" if state.reason == "RBACDenied" else state.reason
            symptom = self._on_cluster(subject, state.cluster, state.message, reason, state.subject)
            per_cluster.append(symptom)
        return _if_not_ready(workload, per_cluster, self._why_not_placed(workload))

    def _why_not_placed(self, workload: Workload) -> Cause | None:
        if (obstacle := workload.status.obstacle) is None:
            return None
        if obstacle.reason == INSUFFICIENT_BUDGET:
            return causes.of_a_spent_budget(workload.tenant)
        for ruled_out in obstacle.clusters:
            if obstacle.reason == NO_ELIGIBLE_CLUSTER and ruled_out.reason == INSUFFICIENT_BUDGET:
                return causes.of_a_spent_budget(workload.tenant)
            is_down = ruled_out.reason == CLUSTER_NOT_READY
            if is_down and (cause := self._why_not_ready(ruled_out.cluster)):
                return cause
            if cause := causes.in_a_member(ruled_out.cluster, ruled_out.reason, ruled_out.subject):
                return cause
        if obstacle.reason == SPREAD_UNSATISFIABLE:
            return causes.of_an_unmet_spread(workload.status.explanation, obstacle.subject)
        return None

    def _on_cluster(
        self, subject: str, cluster: str, message: str, reason: str, blamed: str = ""
    ) -> Symptom:
        """The symptom of an object that is not ready on a cluster.

        `blamed` is what `reason` refers to, such as the name of a webhook.
        """
        cause = self._why_not_ready(cluster) or causes.in_a_member(cluster, reason, blamed)
        if cause is None and reason == CLUSTER_NOT_READY:  # This user may not read Clusters.
            fix = f"ask an admin to run `tenantry doctor cluster {cluster}`"
            cause = Cause(Link.MEMBER, cluster, message, fix)
        return Symptom(
            subject,
            f"{cluster}: {message}",
            cause or _of_the_object(subject, message, is_placed=True),
        )

    def _why_not_ready(self, name: str) -> Cause | None:
        cluster = self.views.view(Cluster).get(name)
        return causes.of_a_cluster(cluster) if cluster else None


def _if_not_ready(
    resource: Tenant | TenantNamespace | Workload | AdmissionPolicy,
    per_cluster: list[Symptom],
    cause: Cause | None = None,
) -> list[Symptom]:
    """For an object that is not Ready: its per-cluster symptoms, or else one with `cause`."""
    subject, ready = subject_of(resource), resource.status.condition(READY)
    if ready is None or resource.is_finalized or _is_fine(ready):
        return []
    if ready.reason == UNKNOWN_FIELD:
        return [Symptom(subject, ready.message, causes.LATER_RELEASE)]
    cause = cause or _of_the_object(subject, ready.message)
    return per_cluster or [Symptom(subject, ready.message, cause)]


def _is_fine(ready: Condition) -> bool:
    is_recent = now() - ready.last_transition_time < _GRACE_PERIOD
    is_expected = ready.reason in _INTENDED or (ready.reason in _TRANSIENT and is_recent)
    return ready.status == "True" or is_expected


def _held_by_a_finalizer(resource: Resource) -> Iterator[Symptom]:
    deleted_at, subject = resource.metadata.deletion_timestamp, subject_of(resource)
    for finalizer in resource.metadata.finalizers if resource.is_finalized else ():
        what = f"a deletion is held by the finalizer {finalizer}"
        fix = "repair the controller that owns it, or take it out of metadata.finalizers"
        yield Symptom(subject, f"deleted at {deleted_at:%FT%TZ}", Cause(Link.OBJECT, "", what, fix))


def _of_the_object(subject: str, message: str, *, is_placed: bool = False) -> Cause:
    """The fallback cause. It omits the name, so objects with the same message are grouped."""
    kind, *tenant, _ = subject.split("/")
    verb = "tenantry explain" if kind == "workload" and not is_placed else "kubectl describe"
    command = " ".join([verb, kind, FIRST_AFFECTED, *(f"-n {name}" for name in tenant)])
    return Cause(Link.OBJECT, "", message, f"see `{command}`")
