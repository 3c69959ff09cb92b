"""The hub controller that writes each policy's PolicyPlan, and the policy's status.

A policy is an AdmissionPolicy or a Gatekeeper constraint. Its plan says which version each cluster
is to enforce, and for which tenants. Each cluster answers with a PolicyReport, and those reports
make up the status and advance the rollout. A rollout brings a new version to one group of clusters
(a wave) after another, and can wait (soak) between them.

A queue key is the name of a plan: that of the AdmissionPolicy, or `KIND.NAME` for a constraint.
"""

from pydantic import ValidationError

from admission.hub.templates import template_controller
from admission.kinds.constraint import CONSTRAINTS, Constraint
from admission.kinds.findings import PolicyReport
from admission.kinds.inventory import Config, SyncSet
from admission.kinds.plan import PolicyPlan
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate
from admission.plan.planning import DesiredPolicy, Policy, desired_policy, next_plan, plan_name
from admission.plan.status import ENFORCED, summarize
from federation.errors import Invalid, TooLarge
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import Condition, Finding
from federation.model.resource import UNKNOWN_FIELD, ObjectMeta, Resource, unknown_spec
from federation.model.validation import as_field_error
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller, queue_key
from federation.runtime.events import changed, not_deleted
from federation.status import EventType, StatusWriter
from federation.store import writes
from federation.store.store import Store
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from tenants.plan.status import PROGRESSING

_DEBOUNCE = 0.05


class PolicyPlanner:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._status = StatusWriter(store, recorder, _event_type)
        self._plans = store.view(PolicyPlan)
        self._reports_by_plan = store.view(PolicyReport).index("plan", _plan_of)
        self._tenant_dependent: set[str] = set()
        """The plans that list tenants or their namespaces, and so change when a tenant does."""
        self.controller = (
            Controller("policy-planner", self._reconcile, store, workers=2, all_keys=self._all_keys)
            .watches(AdmissionPolicy)
            .handles(store.cache.family_changes, self._queue_constraint)
            .watches(PolicyReport, keys=_plan_of, when=not_deleted, delay=_DEBOUNCE)
            .resyncs_on(ConstraintTemplate, Config, SyncSet)
            .resyncs_on(Cluster, when=changed(_cluster_inputs))
            .also_runs(templates=template_controller(store, recorder).run)
        )
        for model in (Tenant, TenantPlan):
            self.controller.watches(
                model,
                keys=lambda _: self._tenant_dependent,
                when=changed(lambda tenant: (tenant.metadata.labels, tenant.metadata.generation)),
                delay=lambda _: _DEBOUNCE * (1 + len(self._tenant_dependent) / 10),
            )

    def _all_keys(self) -> set[str]:
        """The constraints, and the plans and reports whose policy may be gone."""
        tables = self._store.cache.tables_in(CONSTRAINTS)
        names = {plan_name(constraint) for table in tables for constraint in table.list()}
        return names.union(self._reports_by_plan.values(), map(queue_key, self._plans.list_keys()))

    def _queue_constraint(self, resource: Resource) -> None:
        if isinstance(resource, Constraint):
            self.controller.queue.add(plan_name(resource))

    async def _reconcile(self, name: str) -> float | None:
        policy, plan = self._policy(name), self._plans.get(name)
        if policy is None:
            await self._delete_plan(name)
        elif problem := unknown_spec(policy, plan, *self._other_inputs(policy)):
            await self._stall(policy, UNKNOWN_FIELD, problem)
        else:
            try:
                if desired := desired_policy(policy, self._store):
                    return await self._update_plan(name, policy, desired, plan)
                if not policy.terminating:
                    record = AuditRecord.of(policy, "delete", "its template was deleted")
                    await self._store.commit(writes.delete(policy), writes.create(record))
                await self._delete_plan(name)
            except (ValidationError, TooLarge, Invalid) as error:
                cause = as_field_error(error) if isinstance(error, ValidationError) else error
                await self._stall(policy, "Failed", str(cause))
        return None

    async def _update_plan(
        self, name: str, policy: Policy, desired: DesiredPolicy, old: PolicyPlan | None
    ) -> float | None:
        """Write the plan and the status. Returns the seconds left of a wave's soak, if any."""
        reports = self._reports(name)
        statuses = {report.cluster: report.status for report in reports}
        self._tenant_dependent.discard(name)
        spec = next_plan(desired, old.spec if old else None, statuses, self._store, now())
        if desired.exemptions or any(program.lists_tenants for program in spec.versions.values()):
            self._tenant_dependent.add(name)
        plan = old.but(spec=spec) if old else PolicyPlan(metadata=ObjectMeta(name=name), spec=spec)
        fleet = self._store.view(Cluster)
        status = summarize(policy.status, policy.metadata.generation, plan, statuses, fleet)
        plan_writes = [] if plan == old else [writes.save(old, plan)]
        if not await self._status.write(policy, status, *plan_writes) and plan_writes:
            await self._store.commit(*plan_writes)
        obsolete = (report for report in reports if not plan.assigned_to(report.cluster))
        await self._store.delete_all(obsolete)
        soak_ends = spec.rollout.soak_ends if spec.rollout else None
        return max(_DEBOUNCE, (soak_ends - now()).total_seconds()) if soak_ends else None

    async def _delete_plan(self, name: str) -> None:
        self._tenant_dependent.discard(name)
        await self._store.delete_all(filter(None, [self._plans.get(name), *self._reports(name)]))

    async def _stall(self, policy: Policy, reason: str, cause: str) -> None:
        """Mark the policy as Stalled: no new plan can be made until its inputs change."""
        message = f"{cause}; the last plan stays in force"
        finding = Finding(ENFORCED, False, reason, message, stalls=True)
        status = policy.status.with_findings([finding], policy.metadata.generation)
        await self._status.write(policy, status)

    def _policy(self, key: str) -> Policy | None:
        plural, is_constraint, name = key.partition(".")
        if not is_constraint:
            return self._store.view(AdmissionPolicy).get(key)
        tables = self._store.cache.tables_in(CONSTRAINTS)
        found = (table.get(name) for table in tables if table.model.kind.plural == plural)
        return next(found, None)

    def _reports(self, plan: str) -> list[PolicyReport]:
        view, keys = self._store.view(PolicyReport), self._reports_by_plan.lookup(plan)
        return [report for _, name in keys if (report := view.get(name))]

    def _other_inputs(self, policy: Policy) -> list[Resource | None]:
        """The other objects that a constraint's plan is made from."""
        if not isinstance(policy, Constraint):
            return []
        view = self._store.view
        return [policy.template_in(self._store), *view(Config).list(), *view(SyncSet).list()]


def _plan_of(report: PolicyReport) -> list[str]:
    return [report.plan]


def _cluster_inputs(cluster: Cluster) -> object:
    """The parts of a Cluster on which plans and statuses depend."""
    return cluster.metadata.labels, cluster.terminating, cluster.status.conditions


def _event_type(_: Policy, ready: Condition) -> EventType | None:
    if ready.reason == PROGRESSING:
        return None
    return "Normal" if ready.status == "True" or ready.reason == "RollingOut" else "Warning"
