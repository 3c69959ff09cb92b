"""Which version of a policy each cluster is to have, and for which tenants. No I/O."""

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
from federation.rollout import Progress, Rollout, Standing, advance, is_paused
from tenants.kinds.choice import TenantChoice
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant

Policy = AdmissionPolicy | Constraint


@dataclass(frozen=True)
class DesiredPolicy:
    """A policy of any dialect."""

    uid: str
    program: Program
    exemptions: Sequence[Exemption] = ()
    rollout: Rollout | None = None
    paused: bool = False


def plan_name(policy: Policy) -> str:
    return f"{policy.kind.plural}.{policy.name}" if isinstance(policy, Constraint) else policy.name


def wish_of(policy: Policy, views: Views) -> DesiredPolicy | None:
    """None for a constraint whose template has gone."""
    uid, paused = policy.metadata.uid, is_paused(policy)
    if isinstance(policy, Constraint):
        template = policy.template_in(views)
        if template and (causes := [*policy.objections(None, views)]):
            raise Invalid(policy.kind.name, policy.name, causes)  # Its template has changed.
        return (
            DesiredPolicy(uid, program_of(policy, template, views), paused=paused)
            if template
            else None
        )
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


def distribute(
    wish: DesiredPolicy,
    before: PolicyPlanSpec | None,
    outcomes: Mapping[str, PolicyReportStatus],
    views: Views,
    now: datetime,
) -> PolicyPlanSpec:
    if before is None or before.source_uid != wish.uid:
        # Unlike a tenant's, a policy's first version can break things, and so takes the waves too.
        before = PolicyPlanSpec(
            source_uid=wish.uid,
            versions={},
            clusters={},
            rollout=Progress(target=NO_VERSION, stable=NO_VERSION),
        )
    target = digest(wish.program.document())
    programs = before.versions | {target: wish.program}
    fleet = [each for each in views.view(Cluster).list() if not each.terminating]
    concerned = [
        it for it in fleet if it.name in before.clusters or wish.program.clusters.matches(it)
    ]
    standings = {
        it.name: _standing(before.clusters.get(it.name), outcomes.get(it.name)) for it in concerned
    }
    progress, versions = advance(
        target,
        before.rollout,
        wish.rollout,
        concerned,
        standings,
        fleet=fleet,
        paused=wish.paused,
        now=now,
    )
    clusters = {}
    for cluster in concerned:
        version = versions[cluster.name]
        if version in programs and programs[version].clusters.matches(cluster):
            clusters[cluster.name] = _assignment(version, programs[version], wish, cluster, views)
        elif progress.phase != "Complete":
            clusters[cluster.name] = PolicyAssignment(version=version, is_void=True)
    needed = {target, progress.stable, *(each.version for each in clusters.values())}
    kept = {version: each for version, each in programs.items() if version in needed}
    return PolicyPlanSpec(source_uid=wish.uid, versions=kept, clusters=clusters, rollout=progress)


def _standing(assignment: PolicyAssignment | None, outcome: PolicyReportStatus | None) -> Standing:
    if assignment is None:
        return Standing()
    if assignment.is_void or outcome is None or outcome.given != assignment.digest:
        return Standing(assignment.version, ready=assignment.is_void)
    return Standing(assignment.version, not outcome.failure, outcome.failure or None)


def _assignment(
    version: str, program: Program, wish: DesiredPolicy, cluster: Cluster, views: Views
) -> PolicyAssignment:
    plans = views.view(TenantPlan)

    def namespaces_of(tenant: str) -> list[str]:
        assignment = plan.spec.assignment(cluster) if (plan := plans.get(tenant)) else None
        return [*assignment.slots] if assignment else []

    def chosen(choice: TenantChoice) -> set[str]:
        """Those that are named are bound before they exist, and so from their first moment."""
        everybody = views.view(Tenant).list() if choice.selector or choice.is_everybody else ()
        selected = (it.name for it in everybody if choice.matches(it.name, it.metadata.labels))
        return {*filter(namespaces_of, selected), *(choice.names or ())}

    bound = (
        None if program.tenants is None or program.tenants.is_everybody else chosen(program.tenants)
    )
    special: list[list[str]] = []
    for each in program.tenant_params:
        names = chosen(each.tenants).difference(*special)
        special.append(sorted(names if bound is None else names & bound))
    exemptions = []
    for exemption in wish.exemptions:
        if exemption.tenants is not None:
            theirs = {name for tenant in exemption.tenants for name in namespaces_of(tenant)}
            exemption = exemption.but(
                tenants=None, namespaces=sorted(theirs & {*(exemption.namespaces or theirs)})
            )
        exemptions += [exemption] * (exemption.namespaces != [])
    return PolicyAssignment(
        version=version,
        tenants=None if bound is None else sorted(bound),
        special=special,
        exemptions=exemptions,
    )
