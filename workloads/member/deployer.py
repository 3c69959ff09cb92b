"""The deployer: the member controller that runs Workloads in one cluster and reports on them.

The hub's scheduler gives the cluster an allotment in the Workload's plan: a version of the
manifests and a number of replicas. The deployer renders those objects, applies them while
impersonating the tenant, repairs drift, and answers with a WorkloadReport. For a Workload in the
mode DecideOnly another tool deploys the objects, and the deployer only counts their pods.

A Job that has ended is never created again, even if somebody has deleted it since. The hub records
a success in the allotment. A failure is recorded only in the report, with the reason JobFailed, so
that report stands until the allotment changes.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from federation.errors import TenantryError, shortened, some
from federation.fairness import fair_among_tenants
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import UNKNOWN_FIELD, unknown_spec
from federation.runtime.controller import queue_key
from federation.runtime.events import changed, not_deleted, updated
from sync.kube.applier import Applier, ApplyError, StaleCache
from sync.kube.drift import BY_OWNERSHIP
from sync.kube.errors import QUOTA_EXCEEDED, RBAC_DENIED
from sync.kube.informer import NotSynced, WatchSpec
from sync.kube.objects import NAMESPACE, labels_of, name_of
from sync.runtime.member import Member, MemberController
from sync.runtime.reporter import Reporter
from tenants.kinds.plan import TenantPlan
from tenants.labels import DEPLOYER_BINDING, TENANT, WORKLOAD, deployer
from tenants.member.change_records import record_workload_changes
from tenants.member.context import BINDINGS
from tenants.member.deploy_targets import DeployTargets
from tenants.plan.ownership import Ownership
from workloads.kinds.manifests import controller_in, title
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import (
    Allotment,
    WorkloadPlan,
    WorkloadReport,
    WorkloadReportStatus,
)
from workloads.member.capacity import CapacityReporter, count_pods
from workloads.member.checksums import checked_claim, checksum_report
from workloads.member.writer import WATCHED, Writer
from workloads.plan.health import health_of
from workloads.plan.objects import render
from workloads.plan.variant import PATCH_FAILED

_WORKERS = 16
_DEBOUNCE_SECONDS = 1.0
"""How long a report of mere progress is held back. Most of them are soon overtaken."""
_RBAC_DELAY_SECONDS = 5.0
"""How long a member may take to honour a new RoleBinding."""

_AWAITING_NAMESPACE = WorkloadReportStatus(
    reason="AwaitingNamespace", message="the tenant's namespace and RoleBindings are not there yet"
)
_READY = WorkloadReportStatus(state="Ready", reason="Ready")
_REMOVED = WorkloadReportStatus(state="Removed", reason="Removed")
_content_changed = changed(BY_OWNERSHIP.fingerprint)
_target_changed = changed(lambda plan: (plan.spec.deploys, plan.spec.namespace))


@dataclass
class _Rendering:
    """An allotment's objects, cached for as long as the inputs of rendering stay the same."""

    inputs: object
    objects: list[Document] | None = None
    since: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.since


class Deployer(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._plans = member.hub.view(WorkloadPlan)
        self._decide_only = self._plans.index(
            "decide-only", lambda plan: [] if plan.spec.deploys else [plan.spec.namespace]
        )
        self._informers = {spec.type.kind: member.watch(spec) for spec in WATCHED}
        self._bindings = member.watch(BINDINGS)
        self._namespaces = member.watch(WatchSpec(NAMESPACE, indexed_by=TENANT))
        self._targets = member.singleton(DeployTargets)
        self._targets.namespaces_of = self._namespaces_deployed_to
        self._capacity = CapacityReporter(member)
        self._renderings: dict[str, _Rendering] = {}
        self._reporter = Reporter(member.hub, WorkloadReport, WorkloadReportStatus())
        # A tenant may change a Workload as often as it likes, so only repeated repairs of drift
        # count as a hot loop, which is a fight with another controller.
        self._applier = Applier(
            member.client, self._informers, BY_OWNERSHIP, hot_loop_actions=["restored"]
        )
        self.controller = (
            member.controller("deploy", fair_among_tenants(self._reconcile), workers=_WORKERS)
            .watches(WorkloadPlan, when=changed(lambda plan: plan.spec.allotments))
            .watches(TenantPlan, self._workloads_of, when=not_deleted, bulk=True)
            # The cluster's labels select a Workload's patches, and its tenant's overrides.
            .resyncs_on(Cluster, when=updated(lambda cluster: cluster.metadata.labels))
            .handles(WorkloadPlan, self._announce_targets)
            .handles(self._capacity.pods_reported, self._requeue_for_pods)
            .also_runs(capacity=self._capacity.controller.run)
        )
        for informer in self._informers.values():
            self.controller.resyncs_on(informer.state_changes)
            self.controller.watches(informer, _owning_workload, when=_content_changed)
            self.controller.watches(
                informer, _owning_workload, when=_only_status_changed, delay=self._status_delay
            )

    def _workloads_of(self, tenant: TenantPlan) -> Iterable[str]:
        return map(queue_key, self._plans.list_keys(tenant.name))

    def _status_delay(self, _: str) -> float:
        """The seconds to wait after a mere status change. The wait grows with the queue."""
        return 0.05 + len(self.controller.queue) / 100

    def _namespaces_deployed_to(self, tenant: str) -> set[str]:
        return {plan.spec.namespace for plan in self._plans.list(tenant) if plan.spec.deploys}

    def _announce_targets(self, old: WorkloadPlan | None, new: WorkloadPlan | None) -> None:
        """Have the tenant controller add or remove the deployer's RoleBinding."""
        if (plan := new or old) and _target_changed(old, new):
            self._targets.changes.notify(plan.tenant)

    def _requeue_for_pods(self, namespace: str, workloads: Collection[str]) -> None:
        binding = self._bindings.get(DEPLOYER_BINDING, namespace)
        tenant = labels_of(binding).get(TENANT, "") if binding else ""
        deployed = [(tenant, name) for name in workloads] if binding else []
        for key in map(queue_key, (*deployed, *self._decide_only.lookup(namespace))):
            if key in self._renderings:
                self.controller.queue.add(key, bulk=True)

    async def _reconcile(self, key: str) -> float | None:
        await self._capacity.has_reported.wait()
        (tenant, name), cluster = key.split("/", 1), self._member.cluster
        plan, owner = self._plans.get(name, tenant), self._member.hub.view(TenantPlan).get(tenant)
        allotment = plan.spec.allotment(cluster) if plan else None
        report_name = WorkloadReport.name_for(name, cluster.name)
        has_namespace = plan and owner and owner.spec.has_namespace(plan.spec.namespace, cluster)
        if not (plan and allotment and owner and has_namespace):
            self._renderings.pop(key, None)
            self._reporter.forget(report_name, tenant)
            return None
        tenant_version = owner.spec.clusters[cluster.name].version
        inputs = allotment.sequence, tenant_version, cluster.metadata.labels
        if key not in self._renderings or self._renderings[key].inputs != inputs:
            self._renderings[key] = _Rendering(inputs)
        rendering, namespace = self._renderings[key], plan.spec.namespace
        last, failure, retry = self._reporter.last(report_name, tenant), None, None
        job_failed, is_owned = last.job_failed(allotment), self._is_owned_by(owner, namespace)

        if unknown := unknown_spec(plan, owner):
            status = WorkloadReportStatus(state="Failed", reason=UNKNOWN_FIELD, message=unknown)
        elif is_owned and not plan.spec.deploys:
            status = _decide_only_report(allotment, self._reported_pods(plan, allotment))
        elif not (is_owned and self._bindings.get(DEPLOYER_BINDING, namespace)):
            status, retry = _AWAITING_NAMESPACE, min(2, 0.02 + rendering.age / 4)
        else:
            try:
                wanted = self._rendered(plan, allotment, owner, rendering)
                status = await self._deploy(plan, allotment, wanted, job_failed=job_failed)
            except (ApplyError, NotSynced) as error:
                status, failure = _failure_report(error, rendering.age), error

        census = count_pods(self._reported_pods(plan, allotment) if is_owned else [])
        status = (last if job_failed else status).but(sequence=allotment.sequence, census=census)
        delay = await self._report(report_name, tenant, status)
        if failure:
            raise failure
        return min(filter(None, (delay, retry)), default=None)

    def _is_owned_by(self, tenant: TenantPlan, namespace: str) -> bool:
        """A RoleBinding alone is no proof: a deleted tenant of the same name may have left it."""
        live, bindings = self._namespaces.get(namespace), self._bindings.list(namespace)
        is_bound = any(labels_of(binding).get(TENANT) == tenant.name for binding in bindings)
        ownership = Ownership(tenant, {}, [namespace] if is_bound else [])
        return live is not None and ownership.owns(live)

    def _rendered(
        self, plan: WorkloadPlan, allotment: Allotment, owner: TenantPlan, rendering: _Rendering
    ) -> list[Document]:
        if rendering.objects is None and not allotment.removing:
            try:
                rendering.objects = render(plan, self._member.cluster, owner.spec)
            except ValueError as error:
                raise ApplyError(str(error), reason=PATCH_FAILED) from error
        return rendering.objects or []

    async def _deploy(
        self, plan: WorkloadPlan, allotment: Allotment, wanted: list[Document], *, job_failed: bool
    ) -> WorkloadReportStatus:
        workload = self._member.hub.view(Workload).get(plan.name, plan.tenant)
        applier = self._applier.impersonating(deployer(plan.tenant))
        vault = workload.status.secrets if workload else {}
        writer = Writer(applier, self._informers, plan.spec.namespace, plan.name, vault)
        controller = controller_in([found for found in wanted if not checked_claim(found)])
        ended = [controller] if controller and (allotment.finished or job_failed) else []
        to_write = [manifest for manifest in wanted if manifest not in ended]
        try:
            await writer.converge(to_write, kept=[*map(title, ended)])
        finally:
            if workload and writer.changes:
                record_workload_changes(self._member, workload, writer.changes)

        if allotment.removing:
            left = some([f"{kind}/{name_of(live)}" for kind, live in writer.leftovers()])
            message = f"waiting for {left} to go"
            return WorkloadReportStatus(reason="Removing", message=message) if left else _REMOVED
        if checksum_jobs := {claim: job for job in wanted if (claim := checked_claim(job))}:
            return await checksum_report(writer, checksum_jobs)
        if controller is None:
            return _READY.but(applied=True, ready_replicas=allotment.replicas)
        if allotment.finished:
            return WorkloadReportStatus(state="Finished", reason="Finished", applied=True)
        if (live := writer.live(controller)) is None:
            message = f"waiting for {title(controller)} to appear"
            return WorkloadReportStatus(reason="AwaitingController", message=message)
        pods = _pods_of(plan, allotment, self._capacity.pods.labelled(plan.name))
        return health_of(controller["kind"], live, allotment.replicas, pods)

    def _reported_pods(self, plan: WorkloadPlan, allotment: Allotment) -> list[Document]:
        return _pods_of(plan, allotment, self._capacity.reported_pods.get(plan.spec.namespace, ()))

    async def _report(self, name: str, tenant: str, status: WorkloadReportStatus) -> float | None:
        """Returns the seconds until a report that was held back is due."""
        is_interim = status.state == "Progressing" or status.census.pods < status.ready_replicas
        debounce = _DEBOUNCE_SECONDS + self.controller.queue.delayed / 50 if is_interim else 0
        # Every field is set, so that nothing of the last report is left.
        fields = {key: getattr(status, key) for key in WorkloadReportStatus.model_fields}
        whole = WorkloadReportStatus(**fields).but(message=shortened(status.message, 600))
        return await self._reporter.send(name, whole, tenant, debounce=debounce)


def _owning_workload(live: Document) -> list[str]:
    labels = labels_of(live)
    return [f"{labels.get(TENANT)}/{labels[WORKLOAD]}"]


def _only_status_changed(old: Document | None, new: Document | None) -> bool:
    return not _content_changed(old, new)


def _pods_of(plan: WorkloadPlan, allotment: Allotment, pods: Iterable[Document]) -> list[Document]:
    labels = {WORKLOAD: plan.name}
    if not plan.spec.deploys:
        # Another tool made the pods, so they have only the labels of the manifest's template.
        controller = controller_in(plan.spec.versions[allotment.version].manifests)
        own = lookup(controller, ("spec", "template", "metadata", "labels"))
        labels = own or {"job-name": name_of(controller) if controller else ""}
    in_namespace = (pod for pod in pods if pod["metadata"]["namespace"] == plan.spec.namespace)
    return [pod for pod in in_namespace if labels.items() <= labels_of(pod).items()]


def _decide_only_report(allotment: Allotment, pods: list[Document]) -> WorkloadReportStatus:
    if allotment.removing:
        return _REMOVED
    ready = sum(pod["ready"] for pod in pods)
    message = f"{ready} of {allotment.replicas} replicas are ready"
    status = WorkloadReportStatus(reason="ReplicasNotReady", message=message, ready_replicas=ready)
    return status.but(state="Ready", reason="Ready") if ready >= allotment.replicas else status


def _failure_report(error: TenantryError, age: float) -> WorkloadReportStatus:
    """A refusal by quota, or an early one by RBAC, means only that the member has to catch up."""
    is_transient = (
        isinstance(error, StaleCache | NotSynced)
        or error.reason == QUOTA_EXCEEDED
        or (error.reason == RBAC_DENIED and age < _RBAC_DELAY_SECONDS)
    )
    status = WorkloadReportStatus(reason=error.reason, subject=error.subject, message=str(error))
    return status if is_transient else status.but(state="Failed")
