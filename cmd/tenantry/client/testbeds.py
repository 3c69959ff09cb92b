"""`tenantry testbed up`: starts member clusters, and perhaps a hub, that outlive the command.

A test bed is a local fleet for trying Tenantry out. Its directory holds the kubeconfigs and a
record of the processes, by which `tenantry testbed down` stops them.
"""

import signal
from contextlib import ExitStack
from pathlib import Path

from tenantry.client import printing
from testbed import detached, kind
from testbed.hub import Hub
from testbed.members import Members


def start(
    directory: Path, count: int, driver: str, *, hub: bool, real_nodes: bool
) -> dict[str, str]:
    """Returns the path of each kubeconfig, by name."""
    if driver == "kind":
        kind.require_docker()
    names = [f"member-{number}" for number in range(1, count + 1)]
    members = Members(directory, nodes="real" if real_nodes else "simulated", detached=True)
    detached.claim(directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with printing.waiting("Starting the clusters"), ExitStack() as stack:
        if driver == "kind":
            kubeconfigs = kind.create(directory, names)
        else:
            started = stack.enter_context(members).start(names)
            kubeconfigs = {member.name: member.kubeconfig for member in started}
        processes = list(members.processes)
        if hub:
            running = stack.enter_context(Hub(directory / "hub", detached=True))
            for name, kubeconfig in kubeconfigs.items():
                running.join(name, kubeconfig, {})
            processes.append(running.process)
            kubeconfigs["hub"] = running.kubeconfig
        detached.remember(directory, processes)
    return {name: str(path) for name, path in kubeconfigs.items()}
