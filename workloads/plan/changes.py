"""Describing the difference between two plans of a Workload, for Events and audit records. No I/O.

A plan is a decision of the hub's scheduler, which calls this when it stores a new one. A plan's
`wanted` says how many replicas each cluster should have, and its allotments say what each cluster
is to run right now. `order` is the Workload spec in force, and `home` is what `wanted` was before a
failover.
"""

from collections.abc import Iterator, Mapping

from federation.errors import some
from workloads.kinds.workload_plan import WorkloadPlanSpec


def placement_change(before: WorkloadPlanSpec, after: WorkloadPlanSpec) -> str | None:
    """The reason for an Event, if replicas were added, removed or moved."""
    if not before.wanted or after.wanted in ({}, before.wanted):
        return None
    if after.order != before.order:
        return "Rescheduled"
    if after.failovers != before.failovers:
        return "FailedOver"
    return "FailedBack" if before.home and not after.home else "Moved"


def destructive_steps(
    before: WorkloadPlanSpec, after: WorkloadPlanSpec
) -> Iterator[tuple[str, str]]:
    """The action and the detail of an audit record, for each step that stops something."""
    active = {name for name, allotment in before.allotments.items() if not allotment.removing}
    removing = [name for name, allotment in after.allotments.items() if allotment.removing]
    if removed := [name for name in removing if name in active]:
        yield "remove-replicas", some(removed, 12)
    if after.failovers != before.failovers:
        yield "fail-over", f"from {listed_counts(before.wanted)} to {listed_counts(after.wanted)}"
    if (move := after.move) and not (before.move and before.move.status.phase == move.status.phase):
        actions = {"Stopping": "stop-writers", "Completed": "cut-over"}
        if action := actions.get(move.status.phase):
            yield action, f"from {move.source} to {move.target}"


def listed_counts(counts: Mapping[str, int], limit: int = 12) -> str:
    return some([f"{name} ({count})" for name, count in counts.items()], limit)
