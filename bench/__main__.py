"""`make bench`."""

import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import cyclopts
import uvloop

from bench.budget import BudgetBenchmark
from bench.results import Result
from bench.scheduling import SchedulingBenchmark
from bench.sync_speed import SyncBenchmark
from testbed.hub import Hub
from testbed.members import MemberCluster, Members, Nodes

Part = Literal["sync", "budget", "scheduling"]


def main(
    *parts: Part, tenants: int = 100, clusters: int = 3, rounds: int = 3, trials: int = 100
) -> None:
    """Run the given parts, or all. Exits with 1 if a target is missed."""
    benchmarks: dict[Part, Callable[[Hub, list[MemberCluster]], AsyncIterator[Result]]] = {
        "sync": lambda hub, members: SyncBenchmark(hub, members, tenants, rounds).run(),
        "budget": lambda hub, members: BudgetBenchmark(hub, members, trials).run(),
        "scheduling": lambda hub, members: SchedulingBenchmark(hub, members, rounds).run(),
    }
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    all_met = True
    for part in parts or benchmarks:
        with _fresh_fleet(clusters, "simulated" if part == "scheduling" else "none") as fleet:
            all_met &= uvloop.run(_report(benchmarks[part](*fleet)))
    sys.exit(0 if all_met else 1)


@contextmanager
def _fresh_fleet(clusters: int, nodes: Nodes) -> Iterator[tuple[Hub, list[MemberCluster]]]:
    with (
        tempfile.TemporaryDirectory(prefix="tenantry-") as scratch,
        Members(Path(scratch), nodes=nodes) as members,
    ):
        members.start([f"member-{number}" for number in range(clusters)])
        with Hub(Path(scratch, "hub")) as hub:
            for member in members.clusters:
                hub.join(member.name, member.kubeconfig, {})
            yield hub, members.clusters


async def _report(results: AsyncIterator[Result]) -> bool:
    all_met = True
    async for result in results:
        verdict = "met" if result.met else "MISSED"
        print(f"| {result.work} | {result.measured} | {result.target} | {verdict} |", flush=True)
        all_met &= result.met
    return all_met


cyclopts.run(main)
