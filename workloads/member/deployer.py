"""The workloads' controller in one member: carrying out allotments, and reporting on them."""

import re
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field

from federation.errors import TenantryError, shortened, some
from federation.fairness import fair_among_tenants
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import unknown_spec
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from sync.kube.applier import Applier, ApplyError, StaleCache
from sync.kube.drift import BY_OWNERSHIP
from sync.kube.informer import NotSynced, WatchSpec
from sync.kube.objects import JOB, NAMESPACE, POD, labels_of, name_of
from sync.runtime.member import Member, MemberController
from tenants.kinds.plan import TenantPlan
from tenants.labels import DEPLOYER_BINDING, TENANT, WORKLOAD, deployer
from tenants.member.accounting import account_for_workload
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
from workloads.member.capacity import CapacityReporter, census_of
from workloads.member.writer import WATCHED, Writer
from workloads.plan.health import JOB_FAILED, Health, health_of
from workloads.plan.objects import CHECKED_CLAIM, render

_WORKERS = 16
_PATIENCE = 1.0
"""How long news that changes no decision goes unreported. Most of it is soon overtaken."""
_RIGHTS_TAKE = 5.0
"""A member takes a moment to honour a new binding."""


@dataclass
class _Progress:
    """What is remembered of an allotment between passes. Losing it costs only time."""

    inputs: object
    wanted: list[Document] | None = None
    since: float = field(default_factory=time.monotonic)
    unreported_since: float | None = None


class Deployer(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._plans = member.hub.view(WorkloadPlan)
        self._tenants = member.hub.view(TenantPlan)
        self._informers = {each.type.kind: member.watch(each) for each in WATCHED}
        self._bindings = member.watch(BINDINGS)
        self._namespaces = member.watch(WatchSpec(NAMESPACE, indexed_by=TENANT))
        self._targets = member.singleton(DeployTargets)
        self._targets.namespaces_of = self._namespaces_deployed_to
        self._census = CapacityReporter(member)
        self._progress: dict[str, _Progress] = {}
        self._watched_only: dict[str, set[str]] = {}
        """By namespace: the workloads that another tool deploys."""
        self._applier = Applier(
            member.client, self._informers, BY_OWNERSHIP, hot_loop_actions=["restored"]
        )
        self._controller = Controller(
            "deploy", fair_among_tenants(self._reconcile), workers=_WORKERS, cluster=self._name
        )

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._plans.subscribed(self._plan_changed))
            stack.enter_context(self._tenants.subscribed(self._tenant_changed))
            stack.enter_context(self._member.hub.view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(self._census.news.subscribed(self._pods_counted))
            for informer in self._informers.values():
                stack.enter_context(informer.changes.subscribed(self._object_changed))
                stack.enter_context(informer.state_changes.subscribed(self._resync))
            self._resync()
            async with running(census=self._census.run()):
                await self._census.is_published.wait()
                await self._controller.run()

    def _resync(self, tenant: str | None = None) -> None:
        for plan in self._plans.list(tenant):
            if self._name in plan.spec.allotments:
                self._controller.queue.add(f"{plan.tenant}/{plan.name}", bulk=True)

    def _plan_changed(self, old: WorkloadPlan | None, new: WorkloadPlan | None) -> None:
        before, after = (
            each.spec.allotments.get(self._name) if each else None for each in (old, new)
        )
        if (plan := new or old) and before != after:
            self._controller.queue.add(f"{plan.tenant}/{plan.name}")

        if plan and self._deploys_here(old) != self._deploys_here(new):
            self._targets.changes.notify(plan.tenant)

    def _namespaces_deployed_to(self, tenant: str) -> set[str]:
        return {
            plan.spec.namespace for plan in self._plans.list(tenant) if self._deploys_here(plan)
        }

    def _deploys_here(self, plan: WorkloadPlan | None) -> bool:
        return bool(plan and plan.spec.deploys and plan.spec.allotment(self._member.cluster))

    def _tenant_changed(self, _: TenantPlan | None, new: TenantPlan | None) -> None:
        if new:
            self._resync(new.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        """The cluster's labels select a Workload's patches, and its tenant's overrides."""
        if old and new and new.name == self._name and old.metadata.labels != new.metadata.labels:
            self._resync()

    def _object_changed(self, old: Document | None, new: Document | None) -> None:
        labels = labels_of(new or old or {})
        key = f"{labels.get(TENANT)}/{labels[WORKLOAD]}"
        if old and new and BY_OWNERSHIP.fingerprint(old) == BY_OWNERSHIP.fingerprint(new):
            self._controller.queue.add_after(key, 0.05 + len(self._controller.queue) / 100)
        else:
            self._controller.queue.add(key)

    def _pods_counted(self, namespace: str, workloads: Collection[str]) -> None:
        binding = self._bindings.get(DEPLOYER_BINDING, namespace)
        tenant = labels_of(binding).get(TENANT) if binding else None
        for key in (
            *(f"{tenant}/{it}" for it in workloads),
            *self._watched_only.get(namespace, ()),
        ):
            if key in self._progress:
                self._controller.queue.add(key, bulk=True)

    async def _reconcile(self, key: str) -> float | None:
        (tenant, name), cluster = key.split("/", 1), self._member.cluster
        plan, owner = self._plans.get(name, tenant), self._tenants.get(tenant)
        allotment = plan.spec.allotment(cluster) if plan else None
        if not (
            plan and allotment and owner and owner.spec.has_namespace(plan.spec.namespace, cluster)
        ):
            self._progress.pop(key, None)
            return None
        inputs = (
            allotment.sequence,
            owner.spec.clusters[self._name].version,
            cluster.metadata.labels,
        )
        if key not in self._progress or self._progress[key].inputs != inputs:
            self._progress[key] = _Progress(inputs)
        progress, failure, retry = self._progress[key], None, None

        is_own = self._is_owned_by(owner, plan.spec.namespace)
        if unknown := unknown_spec(plan, owner):
            outcome = WorkloadReportStatus(state="Failed", message=unknown)
        elif is_own and not plan.spec.deploys:
            outcome = self._observe(key, plan, allotment)
        elif not (is_own and self._bindings.get(DEPLOYER_BINDING, plan.spec.namespace)):
            outcome = WorkloadReportStatus(message="the tenant's boundary is not in place yet")
            retry = min(2, 0.02 + (time.monotonic() - progress.since) / 4)
        else:
            try:
                outcome = await self._deploy(plan, allotment, owner, progress)
            except (ApplyError, NotSynced, ValueError) as error:
                failure = error
                outcome = WorkloadReportStatus(
                    state="Progressing" if _will_pass(error, progress) else "Failed",
                    message=str(error),
                )
        counted = self._census.counted(plan.spec.namespace) if is_own else []
        pods = self._pods_of(plan, allotment, counted)
        message = shortened(outcome.message, 600)
        outcome = outcome.but(sequence=allotment.sequence, census=census_of(pods), message=message)
        complete = WorkloadReportStatus(
            **dict(outcome)
        )  # With every field set, it replaces the whole report.
        delay = await self._report(plan, complete, progress)
        if failure:
            raise TenantryError(str(failure))
        return min(filter(None, (delay, retry)), default=None)

    def _is_owned_by(self, tenant: TenantPlan, namespace: str) -> bool:
        """A binding does not show that: a deleted tenant of the same name may have left it."""
        live, bindings = self._namespaces.get(namespace), self._bindings.list(namespace)
        is_bound = any(labels_of(each).get(TENANT) == tenant.name for each in bindings)
        return live is not None and Ownership(tenant, {}, [namespace] if is_bound else []).owns(
            live
        )

    async def _deploy(
        self, plan: WorkloadPlan, allotment: Allotment, owner: TenantPlan, progress: _Progress
    ) -> WorkloadReportStatus:
        cluster, hub = self._member.cluster, self._member.hub
        if progress.wanted is None:
            progress.wanted = [] if allotment.removing else render(plan, cluster, owner.spec)
        workload = hub.view(Workload).get(plan.name, plan.tenant)
        writer = Writer(
            self._applier.acting_as(deployer(plan.tenant)),
            self._informers,
            plan.spec.namespace,
            plan.name,
            workload.status.secrets if workload else {},
        )
        checks = [
            it for it in progress.wanted if lookup(it, ("metadata", "annotations", CHECKED_CLAIM))
        ]
        controller = controller_in([each for each in progress.wanted if each not in checks])
        last = self._last_report(plan)
        # A Job that has ended may have been cleaned up since, and must not run again.
        has_ended = allotment.finished or (
            last.sequence == allotment.sequence and last.message.startswith(JOB_FAILED)
        )
        ended = [controller] if controller and has_ended else []
        try:
            await writer.converge(
                [it for it in progress.wanted if it not in ended], [*map(title, ended)]
            )
        finally:
            if workload and writer.changes:
                account_for_workload(self._member, workload, writer.changes)

        if allotment.removing:
            left = [f"{kind}/{name_of(each)}" for kind, each in writer.leftovers()]
            return (
                WorkloadReportStatus(message=f"waiting for {some(left)} to go")
                if left
                else WorkloadReportStatus(state="Removed")
            )
        if checks:
            return await self._digests(writer, checks)
        if ended:
            return (
                last
                if not allotment.finished
                else WorkloadReportStatus(state="Finished", applied=True)
            )
        return self._health(plan, allotment, controller and writer.live(controller), controller)

    def _health(
        self,
        plan: WorkloadPlan,
        allotment: Allotment,
        live: Document | None,
        wanted: Document | None,
    ) -> WorkloadReportStatus:
        if wanted is None:
            return WorkloadReportStatus(
                state="Ready", applied=True, ready_replicas=allotment.replicas
            )
        if live is None:
            return WorkloadReportStatus(message=f"waiting for {title(wanted)} to appear")
        health = health_of(wanted["kind"], live, allotment.replicas)
        pods = self._pods_of(plan, allotment, self._census.pods.labelled(plan.name))
        if health.state == "Ready" and not allotment.replicas and pods:
            health = Health("Progressing", 0, f"{len(pods)} pods have yet to end")
        if health.state == "Progressing" and (
            stuck := next(filter(None, (it["stuck"] for it in pods)), None)
        ):
            health = health._replace(message=f"a pod has no node: {stuck[1]}")
        return WorkloadReportStatus(
            state=health.state, message=health.message, applied=True, ready_replicas=health.ready
        )

    async def _digests(self, writer: Writer, jobs: list[Document]) -> WorkloadReportStatus:
        digests = {}
        for job in jobs:
            claim, live = job["metadata"]["annotations"][CHECKED_CLAIM], writer.live(job)
            if live is None or health_of(JOB.kind, live, 1).state not in ("Finished", "Failed"):
                return WorkloadReportStatus(
                    message=f"waiting for {title(job)}, which reads {claim}", applied=True
                )
            selector = {
                "labelSelector": f"batch.kubernetes.io/controller-uid={live['metadata']['uid']}"
            }
            pods, _ = await writer.applier.client.list(POD.path("", writer.namespace), selector)
            ends = [
                lookup(it, ("state", "terminated")) or {}
                for pod in pods
                for it in pod["status"].get("containerStatuses", ())
                if it["name"] == "checksum"
            ]
            said = ends[0].get("message", "").strip() if ends else ""
            if not (ends and ends[0].get("exitCode") == 0 and re.fullmatch("[0-9a-f]{64}", said)):
                return WorkloadReportStatus(
                    state="Failed",
                    message=f"{claim} gave no digest: {said or 'its Job said nothing'}",
                    applied=True,
                )
            digests[claim] = said
        return WorkloadReportStatus(state="Ready", applied=True, digests=digests)

    def _observe(self, key: str, plan: WorkloadPlan, allotment: Allotment) -> WorkloadReportStatus:
        keys = self._watched_only.setdefault(plan.spec.namespace, set())
        if allotment.removing:
            keys.discard(key)
            return WorkloadReportStatus(state="Removed")
        keys.add(key)
        ready = sum(
            it["ready"]
            for it in self._pods_of(plan, allotment, self._census.counted(plan.spec.namespace))
        )
        return WorkloadReportStatus(
            state="Ready" if ready >= allotment.replicas else "Progressing",
            message=f"{ready} of {allotment.replicas} replicas are ready",
            ready_replicas=ready,
        )

    def _pods_of(
        self, plan: WorkloadPlan, allotment: Allotment, pods: Collection[Document]
    ) -> list[Document]:
        labels = {WORKLOAD: plan.name}
        if not plan.spec.deploys:
            controller = controller_in(plan.spec.versions[allotment.version].manifests)
            own = lookup(controller, ("spec", "template", "metadata", "labels"))
            labels = own or {"job-name": name_of(controller) if controller else ""}
        return [
            it
            for it in pods
            if it["metadata"]["namespace"] == plan.spec.namespace
            and labels.items() <= labels_of(it).items()
        ]

    def _last_report(self, plan: WorkloadPlan) -> WorkloadReportStatus:
        report = self._member.hub.view(WorkloadReport).get(
            WorkloadReport.name_for(plan.name, self._name), plan.tenant
        )
        return report.status if report else WorkloadReportStatus()

    async def _report(
        self, plan: WorkloadPlan, outcome: WorkloadReportStatus, progress: _Progress
    ) -> float | None:
        """Returns the seconds until a report that was held back is due."""
        last, moment = self._last_report(plan), time.monotonic()
        if outcome == last:
            progress.unreported_since = None
            return None
        progress.unreported_since = progress.unreported_since or moment
        due = progress.unreported_since + _PATIENCE + self._controller.queue.delayed / 50
        is_settled = outcome.census.pods >= outcome.ready_replicas
        if (outcome.state == "Progressing" or not is_settled) and moment < due:
            return due - moment
        progress.unreported_since = None
        name = WorkloadReport.name_for(plan.name, self._name)
        await self._member.hub.report(WorkloadReport, name, outcome, plan.tenant)
        return None


def _will_pass(error: Exception, progress: _Progress) -> bool:
    """A refusal by RBAC or by quota at first means only that the member has yet to catch up."""
    is_early = time.monotonic() - progress.since < _RIGHTS_TAKE
    is_about_rights = f'User "{deployer("")}' in str(error) and is_early
    return (
        isinstance(error, StaleCache | NotSynced)
        or is_about_rights
        or "exceeded quota" in str(error)
    )
