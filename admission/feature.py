"""Registers admission policies with the hub: their kinds, controllers, rights and retention.

An admin writes an AdmissionPolicy (CEL) or a Gatekeeper constraint on the hub. The hub turns it
into a PolicyPlan, which says what each member cluster is to enforce. That cluster's worker enforces
it, audits existing objects, and answers in a PolicyReport and in a ComplianceReport for each
tenant.

`families` are kinds that other objects define: one for each ConstraintTemplate. `comparisons` list
what accepting a restored backup would change. `shared` says what a worker may read and report on
the hub, `retention` lists the objects to delete, and `member_rules` are the RBAC rules that the
worker needs in a member cluster.
"""

from collections.abc import Iterator
from datetime import timedelta

from admission.hub.metrics import ViolationCollector
from admission.hub.planner import PolicyPlanner
from admission.kinds.constraint import CONSTRAINTS
from admission.kinds.findings import ComplianceReport, PolicyReport
from admission.kinds.inventory import Config, SyncSet
from admission.kinds.plan import PolicyPlan, PolicyPreview
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate
from admission.member.auditor import Auditor
from admission.member.comparison import PolicyComparison
from admission.member.policies import PolicyReconciler
from admission.plan.objects import POLICY_TYPES, WEBHOOK_NAME
from admission.sharing import SHARED
from federation.auth.authorizer import READ, WRITE, Grant
from federation.auth.identity import HubRole
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.replicas import HubService
from federation.retention import oldest
from federation.store.store import Store
from sync.kube.objects import LEASE, SECRET
from sync.runtime.feature import Feature, HubSide
from tenants.kinds.plan import TenantPlan

_USER_RESOURCES = (
    "admissionpolicies",
    "constrainttemplates",
    "constraints",
    "configs",
    "syncsets",
    "policypreviews",
)
"""The resources that users write. The hub and the clusters write the others."""
_GENERATED_RESOURCES = ("policyplans", "policyreports", "compliancereports")


def _in_hub(_: Store, recorder: EventRecorder) -> HubSide:
    services = [
        HubService("policy-planner", lambda hub: PolicyPlanner(hub, recorder).controller.run()),
        HubService("policy-metrics", lambda hub: ViolationCollector(hub).run()),
    ]
    return HubSide(services=services)


def _obsolete_reports(store: Store) -> Iterator[Resource]:
    """ComplianceReports that are empty, or whose tenant is no longer on that cluster."""
    for report in store.view(ComplianceReport).list():
        plan = store.view(TenantPlan).get(report.tenant)
        if not (report.status.policies and plan and report.name in plan.spec.clusters):
            yield report


ADMISSION = Feature(
    name="admission",
    kinds=(
        AdmissionPolicy,
        ConstraintTemplate,
        Config,
        SyncSet,
        PolicyPlan,
        PolicyReport,
        PolicyPreview,
        ComplianceReport,
    ),
    families=(CONSTRAINTS,),
    in_hub=_in_hub,
    member_controllers=(PolicyReconciler, Auditor),
    comparisons=(PolicyComparison,),
    shared=SHARED,
    retention=(oldest(PolicyPreview, timedelta(hours=1), max_count=2000), _obsolete_reports),
    grants=(
        Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, [*_USER_RESOURCES, *_GENERATED_RESOURCES]),
        Grant([HubRole.GITOPS], WRITE, _USER_RESOURCES),
        Grant(["owner", "editor", "viewer"], READ, ["compliancereports"]),
    ),
    member_rules=(
        *(type_.rule("get", "create", "update", "delete") for type_ in POLICY_TYPES),
        # A policy can be about any kind, and so can the audit and the inventory.
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]},
        LEASE.rule("create", "patch", names=(WEBHOOK_NAME,)),
        SECRET.rule("get", names=(WEBHOOK_NAME,)),
    ),
)
