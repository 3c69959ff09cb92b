"""Deciding a tenant's next TenantPlan from its spec, its last plan and the clusters' reports.

The hub's planner calls this, and stores the result. No I/O. The `Intent` is all that users have
asked for: the Tenant, its class and its TenantNamespaces. A slot is one namespace on one cluster.

Each selected cluster gets an assignment: a version of the tenant's settings, and an Active slot for
each namespace. A slot that is no longer wanted stays in the assignment until the cluster reports
that the tenant's access has ended, or the namespace is deleted. New settings make a new version,
which reaches the clusters in the waves of a rollout.

An assignment gets a new sequence number only when something changes for that cluster. A report
names the number that it answers, so an old report never counts as the answer to a new assignment.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from federation.kinds.cluster import Cluster
from federation.model.base import digest
from federation.rollout import ClusterRolloutState, advance
from tenants.kinds.plan import Slot, TenantAssignment, TenantPlanSpec, Version
from tenants.kinds.report import Reports
from tenants.kinds.spec import ROLLED_OUT
from tenants.kinds.tenant import MAX_SLOTS
from tenants.plan.intent import Intent, own_choice
from tenants.plan.withdrawal import leftover_slots

Unplaced = dict[str, Literal["NeverReached", "TooManySlots"]]


def next_plan(
    intent: Intent | None,
    previous: TenantPlanSpec | None,
    clusters: Sequence[Cluster],
    reports: Reports,
    sequence: int,
    now: datetime,
) -> TenantPlanSpec | None:
    """The next plan, or None when a tenant that is gone has nothing left to withdraw.

    `sequence` marks the assignments that change, and must be above any that was used before.
    """
    # After a restore, the store's revisions begin again below those that were used.
    for assignment in previous.clusters.values() if previous else ():
        sequence = max(sequence, assignment.sequence + 1)
    clusters = sorted(clusters, key=lambda cluster: cluster.name)
    alive = intent if intent and not intent.tenant.terminating else None
    placed, unplaced = _select_clusters(alive, previous, clusters) if alive else ([], {})
    plan = _plan_without_clusters(intent, clusters) if intent else previous
    if plan is None:
        return None
    versions: dict[str, str] = {}
    if alive:
        plan, versions = _advance_rollout(alive, plan, previous, placed, clusters, reports, now)
    wanted = dict.fromkeys(versions, _active_slots(alive)) if alive else {}
    same_immediate_settings = (
        previous and previous.tenant == plan.tenant and previous.gateways == plan.gateways
    )

    assignments = {}
    for cluster in clusters:
        before = previous.assignment(cluster) if previous else None
        active = wanted.get(cluster.name, {})
        report = reports.get(cluster.name)
        slots = active | leftover_slots(intent, previous, cluster, active, report)
        version = versions.get(cluster.name) or (before.version if before else "")
        same_slots_and_version = before and (before.slots, before.version) == (slots, version)
        if before and same_slots_and_version and (same_immediate_settings or not active):
            assignments[cluster.name] = before
        elif slots:
            assignments[cluster.name] = TenantAssignment(
                cluster_uid=cluster.metadata.uid, sequence=sequence, version=version, slots=slots
            )
    if not assignments and alive is None:
        return None

    progress = plan.rollout
    needed = {assignment.version for assignment in assignments.values()}
    needed |= {progress.target, progress.stable} if progress else set()
    known = (previous.versions if previous else {}) | plan.versions
    kept = {key: known[key] for key in sorted(needed)}
    return plan.but(clusters=assignments, unplaced=unplaced, versions=kept)


def _plan_without_clusters(intent: Intent, clusters: Sequence[Cluster]) -> TenantPlanSpec:
    """The part of the plan that applies at once, without the assignments or the rollout.

    `requested` lists the namespaces that come from TenantNamespaces. `held_on` lists the clusters
    that the tenant no longer selects, but stays on until an admin confirms its removal.
    `own_choice` is a digest of the Tenant's own `clusters` and `class`. It shows later whether a
    cluster was deselected by an edit of the Tenant, which needs no confirmation.
    """
    metadata, quota = intent.tenant.metadata, intent.spec.quota
    # Settings that are rolled out are stored only in the versions, so no cluster gets them early.
    immediate = intent.spec.but(**dict.fromkeys(ROLLED_OUT)).but(overrides=[])
    quota = quota and quota.resolved([*filter(intent.selects, clusters)])
    return TenantPlanSpec(
        tenant_uid=metadata.uid,
        tenant_generation=metadata.generation,
        class_generation=intent.class_generation,
        own_choice=own_choice(intent.tenant),
        tenant=immediate.but(namespaces=intent.spec.namespace_names, quota=quota),
        requested=intent.requested,
        held_on=sorted(intent.held_on),
    )


def _select_clusters(
    intent: Intent, previous: TenantPlanSpec | None, clusters: Sequence[Cluster]
) -> tuple[list[Cluster], Unplaced]:
    """The clusters that get slots, and why the other selected ones do not.

    `clusters` is sorted by name, which decides between those that compete for the last slots.
    """
    selected = [*filter(intent.selects, clusters)]

    # A Cluster whose ID has never been read may be a typo or a duplicate. It gets no budget.
    unreached = [cluster.name for cluster in selected if not cluster.status.id]
    unplaced: Unplaced = dict.fromkeys(unreached, "NeverReached")

    # Beyond MAX_SLOTS, the clusters that the tenant is already on keep their place.
    candidates = [cluster for cluster in selected if cluster.status.id]
    candidates.sort(key=lambda cluster: not (previous and previous.is_active_on(cluster)))
    max_clusters = MAX_SLOTS // len(intent.namespaces)
    unplaced |= {cluster.name: "TooManySlots" for cluster in candidates[max_clusters:]}
    return sorted(candidates[:max_clusters], key=lambda cluster: cluster.name), unplaced


def _active_slots(intent: Intent) -> dict[str, Slot]:
    requested = set(intent.requested)
    return {name: Slot(state="Active", requested=name in requested) for name in intent.namespaces}


def _advance_rollout(
    intent: Intent,
    plan: TenantPlanSpec,
    previous: TenantPlanSpec | None,
    placed: Sequence[Cluster],
    fleet: Sequence[Cluster],
    reports: Reports,
    now: datetime,
) -> tuple[TenantPlanSpec, dict[str, str]]:
    """The plan with its rollout a step further, and the version that each cluster is to have."""
    version = Version.of(intent.spec)
    target = digest(version.document())
    earlier = previous if previous and previous.tenant_uid == plan.tenant_uid else None
    states = {cluster.name: _rollout_state(earlier, cluster, reports) for cluster in placed}
    before, waves = earlier.rollout if earlier else None, intent.spec.rollout
    progress, versions = advance(
        target, before, waves, placed, states, fleet=fleet, paused=intent.paused, now=now
    )
    with_gateways = (cluster for cluster in placed if cluster.spec.gateway_cidrs)
    gateways = {cluster.name: cluster.spec.gateway_cidrs for cluster in with_gateways}
    return plan.but(rollout=progress, versions={target: version}, gateways=gateways), versions


def _rollout_state(
    plan: TenantPlanSpec | None, cluster: Cluster, reports: Reports
) -> ClusterRolloutState:
    if plan is None or not plan.is_active_on(cluster):
        return ClusterRolloutState()
    assignment, report = plan.clusters[cluster.name], reports.get(cluster.name)
    if not cluster.status.ready:
        return ClusterRolloutState(assignment.version, failure=cluster.status.explanation)
    if report is None or report.sequence != assignment.sequence:
        return ClusterRolloutState(assignment.version)
    failure = report.message if report.state == "Failed" else None
    return ClusterRolloutState(assignment.version, ready=report.state == "Synced", failure=failure)
