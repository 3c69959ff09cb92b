"""Decides which version of a policy each cluster is to enforce, and for which tenants. No I/O.

The hub stores the result as a PolicyPlan, and `tenantry policy preview` computes one locally. An
AdmissionPolicy or a Gatekeeper constraint is first translated into a Program, the form that they
share, and the program's digest is its version. The rollout then says which clusters get the new
version, one group (a wave) after another, and which keep an older one. Last, each cluster's
assignment (its entry in the plan) resolves tenant selectors into names, and the tenants of
exemptions into namespaces, so that the cluster needs nothing else from the hub.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from admission.gatekeeper.program import program_of
from admission.kinds.constraint import Constraint
from admission.kinds.findings import PolicyReportStatus
from admission.kinds.plan import NO_VERSION, PolicyAssignment, PolicyPlanSpec, Program
from admission.kinds.policy import AdmissionPolicy, Exemption
from federation.errors import Invalid
from federation.kinds.cluster import Cluster, ClusterChoice
from federation.model.base import digest
from federation.model.resource import Views
from federation.rollout import ClusterRolloutState, Progress, Rollout, advance, is_paused
from tenants.kinds.choice import TenantChoice
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant

Policy = AdmissionPolicy | Constraint


@dataclass(frozen=True)
class DesiredPolicy:
    """What a user asks for, in the same form for an AdmissionPolicy and for a constraint."""

    uid: str
    program: Program
    exemptions: Sequence[Exemption] = ()
    rollout: Rollout | None = None
    paused: bool = False


def plan_name(policy: Policy) -> str:
    return f"{policy.kind.plural}.{policy.name}" if isinstance(policy, Constraint) else policy.name


def desired_policy(policy: Policy, views: Views) -> DesiredPolicy | None:
    """None for a constraint whose template has been deleted."""
    uid, paused = policy.metadata.uid, is_paused(policy)
    if isinstance(policy, Constraint):
        if (template := policy.template_in(views)) is None:
            return None
        if causes := [*policy.objections(None, views)]:  # The template's schema has changed.
            raise Invalid(policy.kind.name, policy.name, causes)
        return DesiredPolicy(uid, program_of(policy, template, views), paused=paused)
    spec = policy.spec
    program = Program(
        policy=spec.policy,
        action=spec.enforcement,
        audited=not spec.skip_audit,
        tenants=None if spec.whole_cluster else spec.tenants or TenantChoice(),
        clusters=spec.clusters or ClusterChoice(),
        params=spec.params,
        tenant_params=spec.tenant_params,
        allow_existing_violations=spec.allow_existing_violations,
    )
    return DesiredPolicy(uid, program, spec.exemptions, spec.rollout, paused)


def next_plan(
    desired: DesiredPolicy,
    before: PolicyPlanSpec | None,
    reports: Mapping[str, PolicyReportStatus],
    views: Views,
    now: datetime,
) -> PolicyPlanSpec:
    """The next plan, from the last one and from the clusters' reports."""
    if before is None or before.source_uid != desired.uid:
        # Even the first version of a policy can break things, so it goes through the waves too.
        start = Progress(target=NO_VERSION, stable=NO_VERSION)
        before = PolicyPlanSpec(source_uid=desired.uid, versions={}, clusters={}, rollout=start)
    target = digest(desired.program.document())
    programs = before.versions | {target: desired.program}
    fleet = [cluster for cluster in views.view(Cluster).list() if not cluster.terminating]
    concerned = [
        cluster
        for cluster in fleet
        if cluster.name in before.clusters or desired.program.clusters.matches(cluster)
    ]
    states = {
        cluster.name: _rollout_state(before.clusters.get(cluster.name), reports.get(cluster.name))
        for cluster in concerned
    }
    progress, versions = advance(
        target,
        before.rollout,
        desired.rollout,
        concerned,
        states,
        fleet=fleet,
        paused=desired.paused,
        now=now,
    )
    clusters = {}
    for cluster in concerned:
        version = versions[cluster.name]
        if (program := programs.get(version)) and program.clusters.matches(cluster):
            clusters[cluster.name] = _assignment(version, program, desired, cluster, views)
        elif progress.phase != "Complete":
            # The cluster enforces nothing, but the rollout still has to track its version.
            clusters[cluster.name] = PolicyAssignment(version=version, is_void=True)
    needed = {target, progress.stable, *(assignment.version for assignment in clusters.values())}
    kept = {version: program for version, program in programs.items() if version in needed}
    return PolicyPlanSpec(
        source_uid=desired.uid, versions=kept, clusters=clusters, rollout=progress
    )


def _rollout_state(
    assignment: PolicyAssignment | None, report: PolicyReportStatus | None
) -> ClusterRolloutState:
    """How far one cluster has come, as the rollout needs to know it."""
    if assignment is None:
        return ClusterRolloutState()
    if assignment.is_void or report is None or report.given != assignment.digest:
        return ClusterRolloutState(assignment.version, ready=assignment.is_void)
    return ClusterRolloutState(assignment.version, not report.failure, report.failure or None)


def _assignment(
    version: str, program: Program, desired: DesiredPolicy, cluster: Cluster, views: Views
) -> PolicyAssignment:
    plans = views.view(TenantPlan)

    def namespaces_of(tenant: str) -> list[str]:
        assignment = plan.spec.assignment(cluster) if (plan := plans.get(tenant)) else None
        return [*assignment.slots] if assignment else []  # Its namespaces on this cluster.

    def chosen(choice: TenantChoice) -> set[str]:
        """The selected tenants that are here, and all named ones, even before they exist."""
        tenants = views.view(Tenant).list() if choice.selector or choice.matches_all else ()
        selected = (
            tenant.name for tenant in tenants if choice.matches(tenant.name, tenant.metadata.labels)
        )
        return {*filter(namespaces_of, selected), *(choice.names or ())}

    choice = program.tenants
    bound = None if choice is None or choice.matches_all else chosen(choice)
    special: list[list[str]] = []  # For each entry of tenantParams, the tenants that get it.
    for override in program.tenant_params:
        names = chosen(override.tenants).difference(*special)
        special.append(sorted(names if bound is None else names & bound))
    exemptions = []
    for exemption in desired.exemptions:
        if exemption.tenants is not None:
            namespaces = {name for tenant in exemption.tenants for name in namespaces_of(tenant)}
            namespaces &= {*(exemption.namespaces or namespaces)}
            exemption = exemption.but(tenants=None, namespaces=sorted(namespaces))
        if exemption.namespaces != []:
            exemptions.append(exemption)
    listed = None if bound is None else sorted(bound)
    return PolicyAssignment(version=version, tenants=listed, special=special, exemptions=exemptions)
