"""Deciding where a tenant's namespaces go, with which settings, and what it leaves behind."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from federation.kinds.cluster import Cluster
from federation.model.base import digest
from federation.rollout import Standing, advance
from tenants.kinds.plan import Slot, TenantAssignment, TenantPlanSpec, Version
from tenants.kinds.report import UsageReportStatus
from tenants.kinds.spec import ROLLED_OUT
from tenants.kinds.tenant import MAX_SLOTS
from tenants.plan.intent import Intent, own_choice
from tenants.plan.withdrawal import leftover_slots

Unplaced = dict[str, Literal["NeverReached", "TooManySlots"]]


def decide(
    intent: Intent | None,
    previous: TenantPlanSpec | None,
    clusters: Sequence[Cluster],
    reports: Mapping[str, UsageReportStatus],
    sequence: int,
    now: datetime,
) -> TenantPlanSpec | None:
    """The next plan, or None when a tenant that is gone has nothing left to withdraw.

    `sequence` marks the assignments that change, and must be above any that was used before.
    """
    # After a restore, the store's revisions begin again below those that were used.
    used = (each.sequence + 1 for each in (previous.clusters.values() if previous else ()))
    sequence = max([sequence, *used])
    alive = intent if intent and not intent.tenant.terminating else None
    placed, unplaced = _placed(alive, previous, clusters) if alive else ([], {})
    plan = _basis(intent, clusters) if intent else previous
    if plan is None:
        return None
    versions: dict[str, str] = {}
    if alive:
        plan, versions = _rolled(alive, plan, previous, placed, clusters, reports, now)
    wanted = dict.fromkeys(versions, _active_slots(alive)) if alive else {}
    unchanged = previous and (previous.tenant, previous.gateways) == (plan.tenant, plan.gateways)

    assignments = {}
    for cluster in sorted(clusters, key=lambda each: each.name):
        before = previous.assignment(cluster) if previous else None
        active = wanted.get(cluster.name, {})
        slots = active | leftover_slots(
            intent, previous, cluster, active, reports.get(cluster.name)
        )
        version = versions.get(cluster.name) or (before.version if before else "")
        if (
            before
            and (before.slots, before.version) == (slots, version)
            and (unchanged or not active)
        ):
            assignments[cluster.name] = before
        elif slots:
            assignments[cluster.name] = TenantAssignment(
                cluster_uid=cluster.metadata.uid, sequence=sequence, version=version, slots=slots
            )
    if not assignments and alive is None:
        return None

    progress = plan.rollout
    needed = {each.version for each in assignments.values()}
    needed |= {progress.target, progress.stable} if progress else set()
    known = (previous.versions if previous else {}) | plan.versions
    kept = {key: known[key] for key in sorted(needed)}
    return plan.but(clusters=assignments, unplaced=unplaced, versions=kept)


def _basis(intent: Intent, clusters: Sequence[Cluster]) -> TenantPlanSpec:
    metadata, quota = intent.tenant.metadata, intent.spec.quota
    selected = (it for it in clusters if intent.spec.selects(it) or it.name in intent.held_on)
    # What is rolled out is kept in the versions, so that it reaches no cluster before its turn.
    immediate = dict.fromkeys(ROLLED_OUT) | {
        "overrides": [],
        "namespaces": intent.spec.namespace_names,
        "quota": quota and quota.resolved(sorted(selected, key=lambda each: each.name)),
    }
    return TenantPlanSpec(
        tenant_uid=metadata.uid,
        tenant_generation=metadata.generation,
        class_generation=intent.class_generation,
        own_choice=own_choice(intent.tenant),
        tenant=intent.spec.but(**immediate),
        requested=intent.requested,
        held_on=sorted(intent.held_on),
    )


def _placed(
    intent: Intent, previous: TenantPlanSpec | None, clusters: Sequence[Cluster]
) -> tuple[list[Cluster], Unplaced]:
    selected = [
        each for each in clusters if intent.spec.selects(each) or each.name in intent.held_on
    ]
    # A Cluster that has never been identified may be a typo or a duplicate. It gets no budget.
    unplaced: Unplaced = {each.name: "NeverReached" for each in selected if not each.status.id}

    def seniority(cluster: Cluster) -> tuple[bool, str]:
        return not (previous and previous.is_home(cluster)), cluster.name

    candidates = [each for each in sorted(selected, key=seniority) if each.status.id]
    room = MAX_SLOTS // len(intent.namespaces)
    unplaced |= {each.name: "TooManySlots" for each in candidates[room:]}
    return sorted(candidates[:room], key=lambda each: each.name), unplaced


def _active_slots(intent: Intent) -> dict[str, Slot]:
    requested = set(intent.requested)
    return {name: Slot(state="Active", requested=name in requested) for name in intent.namespaces}


def _rolled(
    intent: Intent,
    plan: TenantPlanSpec,
    previous: TenantPlanSpec | None,
    placed: Sequence[Cluster],
    fleet: Sequence[Cluster],
    reports: Mapping[str, UsageReportStatus],
    now: datetime,
) -> tuple[TenantPlanSpec, dict[str, str]]:
    """The plan with its rollout a step further, and the version that each cluster is to have."""
    version = Version.of(intent.spec)
    target = digest(version.document())
    earlier = previous if previous and previous.tenant_uid == plan.tenant_uid else None
    progress, versions = advance(
        target,
        earlier.rollout if earlier else None,
        intent.spec.rollout,
        placed,
        {each.name: _standing(earlier, each, reports.get(each.name)) for each in placed},
        fleet=fleet,
        paused=intent.paused,
        now=now,
    )
    gateways = {each.name: each.spec.gateway_cidrs for each in placed if each.spec.gateway_cidrs}
    return plan.but(rollout=progress, versions={target: version}, gateways=gateways), versions


def _standing(
    plan: TenantPlanSpec | None, cluster: Cluster, report: UsageReportStatus | None
) -> Standing:
    if plan is None or not plan.is_home(cluster):
        return Standing()
    assignment = plan.clusters[cluster.name]
    if not cluster.status.ready:
        return Standing(assignment.version, failure=cluster.status.explanation)
    if report is None or report.sequence != assignment.sequence:
        return Standing(assignment.version)
    failure = report.message if report.state == "Failed" else None
    return Standing(assignment.version, ready=report.state == "Synced", failure=failure)
