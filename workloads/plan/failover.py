"""When a Workload's replicas leave a cluster, and when they return. No I/O.

The hub's scheduler calls this. Its plan for a Workload has the placement (`wanted`: replicas by
cluster) and an allotment for each cluster (what it is to run right now). Replicas fail over once
their cluster has been lost for `failover.after`. The plan keeps the earlier placement as `home`,
and they fail back once the cluster has been ready for `failover.backAfter`. Replicas that stay
unschedulable in a ready cluster move too. That cluster is then "crowded": for ten minutes it is
capped at the replicas that did get a node, so the others do not come right back.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from workloads.kinds.placement import Failover
from workloads.kinds.workload_plan import Crowding, WorkloadPlanSpec
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.snapshot import Snapshot

_CROWDING_LASTS = timedelta(minutes=10)
_FAILOVERS_REMEMBERED = timedelta(hours=6)
_MAX_DOUBLINGS = 5
"""How often repeated failovers can double the wait before a failback."""

Times = dict[str, datetime]
"""By cluster."""


def mass_loss(clusters: Iterable[ClusterInfo]) -> str | None:
    """A reason to pause evictions: if most clusters look lost, the hub is likelier cut off."""
    joined = [info for info in clusters if info.cluster.status.id]
    lost = sum(info.is_lost for info in joined)
    if lost > max(1, len(joined) / 2):
        return f"{lost} of {len(joined)} clusters look lost at once"
    return None


def failover_times(policy: Failover, plan: WorkloadPlanSpec, snapshot: Snapshot) -> Times:
    """When each lost cluster's replicas are to be started elsewhere."""
    return {
        name: info.since + policy.failover_delay
        for name in plan.wanted
        if policy.enabled and (info := snapshot.clusters.get(name)) and info.is_lost and info.since
    }


def crowding_times(policy: Failover, plan: WorkloadPlanSpec, snapshot: Snapshot) -> Times:
    """When the replicas that find no node in a cluster are to be started elsewhere."""
    return {
        name: report.census.unschedulable_since + policy.failover_delay
        for name, count in plan.wanted.items()
        if (report := snapshot.report_on(name, plan.allotments.get(name)))
        and report.census.unschedulable_since
        and report.census.bound < count
        and policy.enabled
    }


def crowded(policy: Failover, plan: WorkloadPlanSpec, snapshot: Snapshot) -> dict[str, Crowding]:
    caps = {name: cap for name, cap in plan.crowded.items() if cap.until > snapshot.now}
    for name, due in crowding_times(policy, plan, snapshot).items():
        if due <= snapshot.now:
            until = caps[name].until if name in caps else snapshot.now + _CROWDING_LASTS
            caps[name] = Crowding(most=snapshot.reports[name].census.bound, until=until)
    return caps


def failback_times(policy: Failover, plan: WorkloadPlanSpec, snapshot: Snapshot) -> Times:
    """When each recovered cluster gets its replicas back. Each recent failover doubles the wait."""
    wait = policy.failback_delay * 2 ** min(_MAX_DOUBLINGS, max(0, len(plan.failovers) - 1))
    times = {}
    for name, count in plan.home.items():
        info, allotment = snapshot.clusters.get(name), plan.allotments.get(name)
        if info and info.ready and info.since and plan.wanted.get(name, 0) < count:
            # If it still runs them and nothing has taken over yet, the failover is called off.
            still_runs = allotment and not allotment.removing and allotment.replicas >= count
            times[name] = info.since if plan.awaited and still_runs else info.since + wait
    return times


def with_failover(plan: WorkloadPlanSpec, now: datetime) -> WorkloadPlanSpec:
    recent = [time for time in plan.failovers if now - time < _FAILOVERS_REMEMBERED]
    return plan.but(home=plan.home or plan.wanted, failovers=[*recent[-_MAX_DOUBLINGS:], now])


def seconds_until_next_deadline(plan: WorkloadPlanSpec, snapshot: Snapshot) -> float | None:
    """When the decision may come out differently, although nothing but the time has changed."""
    deadlines = [cap.until for cap in plan.crowded.values()]
    if plan.order:
        for times in (failover_times, crowding_times, failback_times):
            deadlines += times(plan.order.placement.failover, plan, snapshot).values()
    if plan.rollout and plan.rollout.soak_ends:
        deadlines.append(plan.rollout.soak_ends)
    waits = [(time - snapshot.now).total_seconds() for time in deadlines if time > snapshot.now]
    return min(waits, default=None)
