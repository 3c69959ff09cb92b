"""`make bench`: runs each part on a fresh test bed, and prints the results as a table."""

import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import cyclopts
import uvloop

from bench.admission import AdmissionBenchmark
from bench.budget import BudgetBenchmark
from bench.dead_clusters import dead_cluster_cost
from bench.direct_creates import DirectCreateBenchmark
from bench.governance import StormBenchmark, isolation_latency
from bench.help import help_times
from bench.limits import limit_costs
from bench.noisy import NoisyTenantBenchmark
from bench.outages import OutageBenchmark
from bench.reads import read_rates
from bench.results import Result
from bench.scale import ScaleBenchmark, WideBenchmark
from bench.scheduling import SchedulingBenchmark
from bench.sync_speed import SyncBenchmark
from federation.kinds.cluster import Cluster
from tenantry.server.features import MEMBER_RULES
from testbed.agent import Agent
from testbed.hub import Hub
from testbed.members import MemberCluster, Members, Nodes
from testbed.waiting import wait_for

Part = Literal[
    "sync",
    "budget",
    "direct",
    "scheduling",
    "outages",
    "reads",
    "noisy",
    "limits",
    "dead",
    "scale",
    "wide",
    "admission",
    "isolation",
    "storm",
    "help",
]

_CLUSTERS = {"wide": 15, "admission": 1, "isolation": 1, "limits": 0, "dead": 0, "help": 0}
_NODES: dict[Part, Nodes] = {
    "scheduling": "simulated",
    "noisy": "simulated",
    "storm": "simulated",
    "isolation": "real",
}


def main(
    *parts: Part,
    tenants: int = 100,
    clusters: int = 3,
    rounds: int = 3,
    trials: int = 1000,
    pull: bool = False,
) -> None:
    """Run the given parts, or all. Exits with 1 if a target is missed.

    With `pull`, the members of a part that has one hub join it through agents.
    """
    with_a_hub: dict[Part, Callable[[Hub, list[MemberCluster]], AsyncIterator[Result]]] = {
        "sync": lambda hub, members: SyncBenchmark(hub, members, tenants, rounds).run(),
        "budget": lambda hub, members: BudgetBenchmark(hub, members, trials).run(),
        "direct": lambda hub, members: DirectCreateBenchmark(hub, members, trials).run(),
        "scheduling": lambda hub, members: SchedulingBenchmark(hub, members, rounds).run(),
        "reads": lambda hub, members: read_rates(hub, members, tenants, rounds),
        "noisy": lambda hub, members: NoisyTenantBenchmark(hub, len(members)).run(),
        "limits": lambda hub, _: limit_costs(hub),
        "dead": lambda hub, _: dead_cluster_cost(hub),
        "scale": lambda hub, members: ScaleBenchmark(hub, members, 10 * tenants, rounds=1).run(),
        "wide": lambda hub, members: WideBenchmark(hub, members, tenants, rounds=1).run(),
        "admission": lambda hub, members: AdmissionBenchmark(hub, members[0]).run(),
        "isolation": lambda hub, members: isolation_latency(hub, members[0], bed.real_nodes[0]),
        "storm": lambda hub, members: StormBenchmark(hub, members).run(),
    }
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    all_met = True
    for part in parts or get_args(Part):
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenantry-")))
            bed = Members(scratch, nodes=_NODES.get(part, "none"))
            names = [f"member-{index}" for index in range(_CLUSTERS.get(part, clusters))]
            members = stack.enter_context(bed).start(names)
            if part == "outages":
                results = OutageBenchmark(scratch, members, rounds).run()
            elif part == "help":
                results = help_times()
            else:
                hub = stack.enter_context(Hub(scratch / "hub"))
                for member in members:
                    if pull:
                        agent = Agent(member, scratch / f"agent-{member.name}")
                        stack.enter_context(agent.invited(hub, {}, MEMBER_RULES))
                    else:
                        hub.join(member.name, member.kubeconfig, {})
                wait_for("the clusters", partial(_are_ready, hub))
                results = with_a_hub[part](hub, members)
            all_met &= uvloop.run(_report(results))
    sys.exit(0 if all_met else 1)


def _are_ready(hub: Hub) -> bool:
    clusters = hub.api.get(Cluster.kind.path())["items"]
    return all(Cluster.from_document(cluster).status.ready for cluster in clusters)


async def _report(results: AsyncIterator[Result]) -> bool:
    all_met = True
    async for result in results:
        verdict = result.target and ("met" if result.met else "MISSED")
        print(f"| {result.work} | {result.measured} | {result.target} | {verdict} |", flush=True)
        all_met &= result.met
    return all_met


cyclopts.run(main)
