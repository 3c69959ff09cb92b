"""Finding every symptom, and folding each under its cause. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from admission.kinds.findings import PolicyReport
from admission.kinds.policy import AdmissionPolicy
from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.kinds.restoration import is_held
from federation.model import conditions
from federation.model.clock import now
from federation.model.conditions import READY, Condition
from federation.model.resource import UNKNOWN_FIELD, Resource
from federation.runtime.cache import FixedViews
from federation.vitals import Vitals
from governance.kinds.task import IsolationTask
from tenantry.doctor import causes
from tenantry.doctor.chain import Cause, Link, Problem, Symptom
from tenants.budget.plan.status import NOT_COUNTED, OVER_BUDGET, STALLED
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.plan.boundary_warnings import EXHAUSTED
from workloads.kinds.workload import Workload

_PATIENCE = timedelta(seconds=10)
"""For what is merely on its way."""
_PASSING = ("Progressing", "Deleting", "Moving")
_INTENDED = ("RollingOut", "RolloutPaused")
_RAISE = "raise spec.quota.hard, or end something; `tenantry usage {}` shows where it goes"
_OTHER_SHORTAGES = {
    "NotInBudget": ("a pod needs a resource that its budget omits", "add it to spec.quota.hard"),
    "ShareLimited": (
        "its budget has room, but a namespace may not have more of it",
        "change the min, max or weight in spec.quota.clusters, or spec.quota.mode",
    ),
}
_RESTORE = Cause(
    Link.SHARD_OWNER,
    "",
    "a restore awaits acceptance, so nothing is written to members",
    "read `tenantry restore diff`, then run `tenantry restore accept`",
)
_LATER_RELEASE = Cause(
    Link.OBJECT,
    "",
    "a later release of Tenantry wrote fields that this one does not know",
    "upgrade the hub, its agents and this command to that release",
)


@dataclass(frozen=True)
class Evidence:
    views: FixedViews
    vitals: Vitals | None
    """None if the user may not see them."""


def subject_of(resource: Resource) -> str:
    return "/".join(
        filter(None, [resource.kind.name.lower(), resource.metadata.namespace, resource.name])
    )


def diagnose(evidence: Evidence, only: Resource | None = None) -> list[Problem]:
    """In the order of the chain, so that the first is the one to mend first."""
    views, vitals = evidence.views, evidence.vitals
    symptoms = [*_Examination(evidence).symptoms()]
    if only:
        symptoms = [each for each in symptoms if _concerns(each, only)]
    if blocker := (vitals and causes.of_the_hub(vitals)) or (_RESTORE if is_held(views) else None):
        return [Problem(blocker, symptoms, stops_everything=True)]
    problems = {cause: Problem(cause) for cause in _weaknesses(vitals, only)}
    for symptom in symptoms:
        problems.setdefault(symptom.cause, Problem(symptom.cause)).symptoms.append(symptom)
    return sorted(problems.values(), key=lambda it: (it.cause.link, it.cause.place))


def _concerns(symptom: Symptom, only: Resource) -> bool:
    if isinstance(only, Cluster):
        return symptom.cause.place == only.name
    is_its_tenants = isinstance(only, Tenant) and symptom.subject.split("/")[1:-1] == [only.name]
    return is_its_tenants or symptom.subject == subject_of(only)


def _weaknesses(vitals: Vitals | None, only: Resource | None) -> Iterator[Cause]:
    """Those of the hub that may have no symptom yet."""
    if vitals and only is None:
        yield from filter(None, [causes.lacking("scheduler", vitals)])
        if vitals.space and vitals.space.problem:
            yield causes.of_the_space(vitals.space)
        for url, complaints in vitals.etcd.items():
            if complaints:
                what = f"the endpoint {url} is not well: {'; '.join(complaints)}"
                yield Cause(Link.ETCD, "", what, "mend it before another fails")


class _Examination:
    def __init__(self, evidence: Evidence) -> None:
        self._views = evidence.views
        self._no_scheduler = evidence.vitals and causes.lacking("scheduler", evidence.vitals)
        self._clusters = {
            it.name: causes.of_a_cluster(it) for it in self._views.view(Cluster).list()
        }
        self._without_quota_on_demand = {
            it.name: causes.of_the_quota_webhook(it) for it in self._views.view(Cluster).list()
        }

    def symptoms(self) -> Iterator[Symptom]:
        view = self._views.view
        for resource in self._views.resources:
            yield from _held_by_a_finalizer(resource)
            if resource.unknown_fields:
                message = f"it has {some(resource.unknown_fields)}"
                yield Symptom(subject_of(resource), message, _LATER_RELEASE)
        for cluster in view(Cluster).list():
            if cause := self._clusters[cluster.name]:
                yield Symptom(subject_of(cluster), cluster.status.explanation, cause)
        for tenant in view(Tenant).list():
            troubled = (it for it in tenant.status.clusters if it.reason not in ("", *_INTENDED))
            yield from self._unready(tenant, {it.name: it.message for it in troubled})
            yield from self._about_the_quota(tenant)
        for request in view(TenantNamespace).list():
            if request.status.condition(conditions.STALLED):
                yield from self._unready(request, {})
        for workload in view(Workload).list():
            behind = {it.cluster: it.message for it in workload.status.placements if it.message}
            yield from self._unready(workload, behind)
        yield from self._about_policies()

    def _about_policies(self) -> Iterator[Symptom]:
        view = self._views.view
        for policy in view(AdmissionPolicy).list():
            behind = {it.name: it.message for it in policy.status.clusters if not it.ready}
            yield from self._unready(policy, behind)
        for report in view(PolicyReport).list():
            # A constraint's plan is named KIND.NAME. An AdmissionPolicy has its own status, above.
            if report.status.failure and "." in report.plan:
                subject = report.plan.replace(".", "/", 1)
                yield self._on(report.cluster, subject, report.status.failure)
        for task in view(IsolationTask).list():
            if task.status.phase == "Failed":
                yield self._on(task.spec.target.cluster, subject_of(task), task.status.message)

    def _unready(
        self, it: Tenant | TenantNamespace | Workload | AdmissionPolicy, behind: dict[str, str]
    ) -> Iterator[Symptom]:
        subject, ready = subject_of(it), it.status.condition(READY)
        is_unread = it.status.observed_generation != it.metadata.generation
        if isinstance(it, Workload) and self._no_scheduler and (is_unread or not it.status.ready):
            yield Symptom(subject, "it is not placed", self._no_scheduler)
        elif ready is None or it.is_finalized or _is_fine(ready):
            return
        elif ready.reason == UNKNOWN_FIELD:
            yield Symptom(subject, ready.message, _LATER_RELEASE)
        elif behind:
            yield from (self._on(cluster, subject, text) for cluster, text in behind.items())
        elif "budget" in ready.message and isinstance(it, Workload):
            yield Symptom(subject, ready.message, _spent(it.tenant))
        else:
            cause = self._lost_in(ready.message) or causes.recognised(ready.message, "")
            yield Symptom(subject, ready.message, cause or _of_itself(subject, ready.message))

    def _lost_in(self, message: str) -> Cause | None:
        """Of a cluster that the scheduler has passed over because it is not ready."""
        words = re.findall(r"[\w-]+", message) if "not ready" in message else ()
        return next(filter(None, map(self._clusters.get, words)), None)

    def _about_the_quota(self, tenant: Tenant) -> Iterator[Symptom]:
        subject, status = subject_of(tenant), tenant.status
        if stalled := status.condition(STALLED):
            for cluster in dict.fromkeys(re.findall(r"([\w-]+)/", stalled.message)):
                cause = Cause(Link.QUOTA_CONTROLLER, cluster, *causes.STALLED)
                yield Symptom(subject, stalled.message, self._clusters.get(cluster) or cause)
        for state in status.clusters:
            for warning in (each for each in state.warnings if EXHAUSTED in each):
                yield self._on(state.name, subject, warning)
        if uncounted := status.condition(NOT_COUNTED):
            fix = "correct that line of spec.quota.hard"
            yield Symptom(
                subject,
                uncounted.message,
                Cause(Link.BUDGET, subject, "a line of its budget counts nothing", fix),
            )
        is_static = tenant.spec.quota is not None and not tenant.spec.quota.is_dynamic
        for state in status.clusters if status.quota and not is_static else ():
            if gap := self._without_quota_on_demand.get(state.name):
                yield Symptom(subject, f"{state.name}: {gap.what}", gap)
        if over := status.condition(OVER_BUDGET):
            yield Symptom(subject, over.message, _spent(tenant.name))
        for it in status.quota.shortages if status.quota else ():
            if it.state == "Denied":
                message = f"{it.owner} in {it.cluster}/{it.namespace}: {it.message}"
                other = _OTHER_SHORTAGES.get(it.reason or "")
                cause = Cause(Link.BUDGET, subject, *other) if other else _spent(tenant.name)
                yield Symptom(subject, message, cause)

    def _on(self, cluster: str, subject: str, message: str) -> Symptom:
        cause = self._clusters.get(cluster) or causes.recognised(message, cluster)
        if cause is None and "from a later release" in message:
            cause = _LATER_RELEASE
        if cause is None and message.startswith("cluster not ready"):
            fix = f"ask an admin to run `tenantry doctor cluster {cluster}`"
            cause = Cause(Link.MEMBER, cluster, message, fix)
        return Symptom(subject, f"{cluster}: {message}", cause or _of_itself(subject, message))


def _is_fine(ready: Condition) -> bool:
    is_passing = ready.reason in _PASSING and now() - ready.last_transition_time < _PATIENCE
    return ready.status == "True" or ready.reason in _INTENDED or is_passing


def _held_by_a_finalizer(resource: Resource) -> Iterator[Symptom]:
    asked, subject = resource.metadata.deletion_timestamp, subject_of(resource)
    if asked and resource.is_finalized:
        for finalizer in resource.metadata.finalizers:
            what = f"a deletion is held by the finalizer {finalizer}"
            fix = "repair the controller that owns it, or take it out of metadata.finalizers"
            yield Symptom(subject, f"deleted at {asked:%FT%TZ}", Cause(Link.OBJECT, "", what, fix))


def _spent(tenant: str) -> Cause:
    return Cause(Link.BUDGET, f"tenant/{tenant}", "its quota is exhausted", _RAISE.format(tenant))


def _of_itself(subject: str, message: str) -> Cause:
    """It does not name the subject, so that objects with the same trouble are one problem."""
    kind, *tenant, _ = subject.split("/")
    verb = "tenantry explain" if kind == "workload" else "kubectl describe"
    command = " ".join([verb, kind, "NAME", *(f"-n {each}" for each in tenant)])
    return Cause(Link.OBJECT, "", message, f"see `{command}`")
