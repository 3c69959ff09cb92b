"""`make bench`."""

import sys
import tempfile
from pathlib import Path

import cyclopts
import uvloop

from bench.sync_speed import SyncBenchmark
from testbed.hub import Hub
from testbed.members import Members


def main(*, tenants: int = 100, clusters: int = 3, rounds: int = 3) -> None:
    """Measure Tenantry beside a direct writer. Exits with 1 if a target is missed."""
    with (
        tempfile.TemporaryDirectory(prefix="tenantry-") as scratch,
        Members(Path(scratch)) as members,
    ):
        members.start([f"member-{number}" for number in range(clusters)])
        with Hub(Path(scratch, "hub")) as hub:
            for member in members.clusters:
                hub.join(member.name, member.kubeconfig, {})
            all_met = uvloop.run(_report(SyncBenchmark(hub, members.clusters, tenants, rounds)))
    sys.exit(0 if all_met else 1)


async def _report(benchmark: SyncBenchmark) -> bool:
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    all_met = True
    async for result in benchmark.run():
        verdict = "met" if result.met else "MISSED"
        print(f"| {result.work} | {result.measured} | {result.target} | {verdict} |", flush=True)
        all_met &= result.met
    return all_met


cyclopts.run(main)
