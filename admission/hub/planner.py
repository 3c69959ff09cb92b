"""The hub controller that keeps each policy's plan and its status."""

from contextlib import ExitStack
from typing import Any

from pydantic import ValidationError

from admission.kinds.constraint import CONSTRAINTS, Constraint
from admission.kinds.findings import PolicyReport
from admission.kinds.inventory import Config, SyncSet
from admission.kinds.plan import PolicyPlan
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate, TemplateStatus
from admission.plan.planning import Policy, distribute, plan_name, wish_of
from admission.plan.status import ENFORCED, summarize
from federation.errors import Invalid, TooLarge
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import READY, Finding
from federation.model.resource import UNKNOWN_FIELD, ObjectMeta, Resource, unknown_spec
from federation.model.validation import blamed
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from federation.store import writes
from federation.store.store import Store
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from tenants.plan.status import PROGRESSING

_SOON = 0.05


class PolicyPlanner:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._plans = store.view(PolicyPlan)
        self._reports = store.view(PolicyReport)
        self._templates = store.view(ConstraintTemplate)
        self._about_tenants: set[str] = set()
        self._controller = Controller("policy-planner", self._reconcile, workers=2)
        self._template_controller = Controller("policy-templates", self._mark_served, workers=1)

    async def run(self) -> None:
        subscriptions: dict[type[Resource], Any] = {
            AdmissionPolicy: lambda old, new: self._policy_changed(new or old),
            PolicyReport: self._report_changed,
            ConstraintTemplate: self._template_changed,
            Config: lambda *_: self._resync(),
            SyncSet: lambda *_: self._resync(),
            Cluster: self._cluster_changed,
            Tenant: self._tenant_changed,
            TenantPlan: self._tenant_changed,
        }
        with ExitStack() as stack:
            stack.enter_context(self._store.cache.family_changes.subscribed(self._policy_changed))
            for model, callback in subscriptions.items():
                stack.enter_context(self._store.view(model).subscribed(callback))
            self._resync()
            for template in self._templates.list():
                self._template_controller.queue.add(template.name)
            async with running(templates=self._template_controller.run()):
                await self._controller.run()

    def _resync(self) -> None:
        tables = (self._store.view(AdmissionPolicy), *self._store.cache.tables_in(CONSTRAINTS))
        names = {plan_name(each) for table in tables for each in table.list()}
        names |= {each.key[1] for each in self._plans.entries()}
        for name in names | {each.key[1].rpartition(".")[0] for each in self._reports.entries()}:
            self._controller.queue.add(name, bulk=True)

    def _policy_changed(self, policy: Resource) -> None:
        if isinstance(policy, Policy):
            self._controller.queue.add(plan_name(policy))

    def _report_changed(self, _: PolicyReport | None, report: PolicyReport | None) -> None:
        if report:
            self._controller.queue.add_after(report.plan, _SOON)

    def _template_changed(
        self, _: ConstraintTemplate | None, new: ConstraintTemplate | None
    ) -> None:
        self._resync()
        if new:
            self._template_controller.queue.add(new.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        before, after = (
            it and (it.metadata.labels, it.terminating, it.status.conditions) for it in (old, new)
        )
        if before != after:
            self._resync()

    def _tenant_changed(self, old: Resource | None, new: Resource | None) -> None:
        before, after = (it and (it.metadata.labels, it.metadata.generation) for it in (old, new))
        for name in self._about_tenants if before != after else ():
            self._controller.queue.add_after(name, _SOON * (1 + len(self._about_tenants) / 10))

    def _policy(self, name: str) -> Policy | None:
        plural, dot, own = name.partition(".")
        if not dot:
            return self._store.view(AdmissionPolicy).get(name)
        tables = self._store.cache.tables_in(CONSTRAINTS)
        return next((it.get(own) for it in tables if it.model.kind.plural == plural), None)

    async def _reconcile(self, name: str) -> float | None:
        policy, plan = self._policy(name), self._plans.get(name)
        if policy and (problem := unknown_spec(policy, plan, *self._other_inputs(policy))):
            await self._stall(policy, UNKNOWN_FIELD, problem)
            return None
        try:
            return await self._plan(name, policy, plan)
        except (ValidationError, TooLarge, Invalid) as error:
            if policy is None:
                raise
            cause = blamed(error) if isinstance(error, ValidationError) else error
            await self._stall(policy, "Failed", str(cause))
            return None

    def _other_inputs(self, policy: Policy) -> list[Resource | None]:
        """The other objects that a constraint's plan is made from."""
        if not isinstance(policy, Constraint):
            return []
        view = self._store.view
        return [policy.template_in(self._store), *view(Config).list(), *view(SyncSet).list()]

    async def _stall(self, policy: Policy, reason: str, cause: str) -> None:
        message = f"{cause}; the last plan stays in force"
        generation = policy.metadata.generation
        conditions = policy.status.concluding(
            [Finding(ENFORCED, False, reason, message, stalls=True)], generation
        )
        status = policy.status.but(observed_generation=generation, conditions=conditions)
        if status != policy.status:
            await self._store.commit(writes.update(policy, policy.but(status=status)))

    async def _plan(
        self, name: str, policy: Policy | None, plan: PolicyPlan | None
    ) -> float | None:
        wish = wish_of(policy, self._store) if policy else None
        reports = [
            it.object for it in self._reports.entries() if it.key[1].rpartition(".")[0] == name
        ]
        self._about_tenants.discard(name)
        if policy is None or wish is None:
            await self._forget(policy, plan, reports)
            return None

        outcomes = {each.cluster: each.status for each in reports}
        decided = distribute(wish, plan.spec if plan else None, outcomes, self._store, now())
        if wish.exemptions or any(
            it.tenant_params or (it.tenants and not it.tenants.is_everybody)
            for it in decided.versions.values()
        ):
            self._about_tenants.add(name)
        new = (
            plan.but(spec=decided)
            if plan
            else PolicyPlan(metadata=ObjectMeta(name=name), spec=decided)
        )
        status = summarize(
            policy.status, policy.metadata.generation, new, outcomes, self._store.view(Cluster)
        )
        batch: list[writes.Write[Any]] = [
            writes.save(plan, new),
            writes.update(policy, policy.but(status=status)),
        ]
        if batch := [each for each in batch if not each.is_idle]:
            await self._store.commit(*batch)
        before, after = policy.status.condition(READY), status.conditions[0]
        if after.reason != PROGRESSING and (before is None or before.reason != after.reason):
            trouble = not status.ready and after.reason != "RollingOut"
            self._recorder.record(policy, after.reason, after.message, warning=trouble)
        await self._forget(None, None, [it for it in reports if not new.order_for(it.cluster)])
        soak_ends = decided.rollout.soak_ends if decided.rollout else None
        return max(_SOON, (soak_ends - now()).total_seconds()) if soak_ends else None

    async def _forget(
        self, orphan: Policy | None, plan: PolicyPlan | None, reports: list[PolicyReport]
    ) -> None:
        if isinstance(orphan, Constraint) and not orphan.terminating:
            record = AuditRecord.of(orphan, "delete", "its template was deleted")
            await self._store.commit(writes.delete(orphan), writes.create(record))
        for each in filter(None, (plan, *reports)):
            await self._store.commit(writes.delete(each))

    async def _mark_served(self, name: str) -> None:
        def served(template: ConstraintTemplate | None) -> ConstraintTemplate | None:
            if template is None:
                return None
            generation, finding = template.metadata.generation, Finding("Served", True, "Served")
            conditions = template.status.concluding([finding], generation)
            return template.but(
                status=TemplateStatus(
                    observed_generation=generation, conditions=conditions, created=True
                )
            )

        await self._store.modify(ConstraintTemplate, name, served)
