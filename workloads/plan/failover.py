"""When replicas are to leave a cluster, and when they are to return. No I/O."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from workloads.kinds.placement import Failover
from workloads.kinds.workload_plan import Crowding, WorkloadPlanSpec
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.snapshot import Snapshot

_CROWDING_LASTS = timedelta(minutes=10)
_FAILOVERS_REMEMBERED = timedelta(hours=6)
_MAX_DOUBLINGS = 5


def mass_loss(sites: Iterable[ClusterInfo]) -> str | None:
    """If most clusters look dead at once, it is more likely the hub that is cut off."""
    joined = [site for site in sites if site.cluster.status.id]
    lost = sum(site.is_lost for site in joined)
    if lost > max(1, len(joined) / 2):
        return f"{lost} of {len(joined)} clusters look lost at once"
    return None


def deadlines(
    failover: Failover, schedule: WorkloadPlanSpec, scene: Snapshot
) -> dict[str, datetime]:
    """When each lost cluster's replicas are to be started elsewhere."""
    lost = (site for name in schedule.wanted if (site := scene.sites.get(name)) and site.is_lost)
    due = {site.name: site.since + failover.patience for site in lost if site.since}
    return due if failover.enabled else {}


def crowding_times(
    failover: Failover, schedule: WorkloadPlanSpec, scene: Snapshot
) -> dict[str, datetime]:
    """When replicas that find no node in a cluster are to be started elsewhere."""
    return {
        name: outcome.census.unschedulable_since + failover.patience
        for name, count in schedule.wanted.items()
        if (outcome := scene.answer(name, schedule.allotments.get(name)))
        and outcome.census.unschedulable_since
        and outcome.census.bound < count
        and failover.enabled
    }


def crowded(failover: Failover, schedule: WorkloadPlanSpec, scene: Snapshot) -> dict[str, Crowding]:
    found = {name: each for name, each in schedule.crowded.items() if each.until > scene.now}
    for name, due in crowding_times(failover, schedule, scene).items():
        if due <= scene.now:
            until = found[name].until if name in found else scene.now + _CROWDING_LASTS
            found[name] = Crowding(most=scene.outcomes[name].census.bound, until=until)
    return found


def return_times(
    failover: Failover, schedule: WorkloadPlanSpec, scene: Snapshot
) -> dict[str, datetime]:
    """When each cluster that is well again is to have its replicas back."""
    wait = failover.caution * 2 ** min(_MAX_DOUBLINGS, max(0, len(schedule.failovers) - 1))
    times = {}
    for name, count in schedule.home.items():
        site, allotment = scene.sites.get(name), schedule.allotments.get(name)
        if site and site.ready and site.since and schedule.wanted.get(name, 0) < count:
            # If it still has them and nothing has taken over yet, the eviction is simply off.
            is_pending = (
                schedule.awaited
                and allotment
                and not allotment.removing
                and allotment.replicas >= count
            )
            times[name] = site.since if is_pending else site.since + wait
    return times


def with_failover(schedule: WorkloadPlanSpec, now: datetime) -> WorkloadPlanSpec:
    recent = [each for each in schedule.failovers if now - each < _FAILOVERS_REMEMBERED]
    return schedule.but(
        home=schedule.home or schedule.wanted, failovers=[*recent[-_MAX_DOUBLINGS:], now]
    )


def alarms(schedule: WorkloadPlanSpec, scene: Snapshot) -> Iterator[datetime]:
    """The times at which a new decision may come out differently, though nothing has changed."""
    if schedule.order:
        for times in (deadlines, crowding_times, return_times):
            yield from times(schedule.order.placement.failover, schedule, scene).values()
    yield from (each.until for each in schedule.crowded.values())
    if schedule.rollout and schedule.rollout.soak_ends:
        yield schedule.rollout.soak_ends
