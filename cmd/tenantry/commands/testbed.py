"""`tenantry testbed`."""

import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from tenantry.commands.flags import Output

app = App(name="testbed", help="Run real member clusters on this machine, without root or Docker.")

Directory = Annotated[Path | None, Parameter(name="--dir")]


@app.command
def up(
    *,
    clusters: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=50))] = 3,
    driver: Literal["processes", "kind"] = "processes",
    hub: bool = False,
    real_nodes: bool = False,
    directory: Directory = None,
    output: Output = "table",
) -> None:
    """Start member clusters on free loopback ports, and leave them running.

    Example: `tenantry testbed up --clusters 2 --hub`

    Parameters
    ----------
    clusters
        How many. Each takes about 400 MB.
    driver
        kind makes them in Docker.
    hub
        Also start a hub, and join the clusters to it.
    real_nodes
        Give each a real kubelet and containerd, instead of simulated nodes. Needs root.
    directory
        An empty or new directory for their state. By default, one in the user's cache.
    """
    from federation.errors import UsageError
    from tenantry.client.printing import print_data, print_table, waiting
    from testbed import detached, kind
    from testbed.hub import Hub
    from testbed.members import Members

    if driver == "kind":
        if real_nodes:
            raise UsageError("--real-nodes: the nodes of --driver kind are always real")
        kind.require_docker()
    directory = _resolved(directory)
    names = [f"member-{number}" for number in range(1, clusters + 1)]
    members = Members(directory, nodes="real" if real_nodes else "simulated", detached=True)
    detached.claim(directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with waiting("Starting the clusters"), ExitStack() as stack:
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
    paths = {name: str(path) for name, path in kubeconfigs.items()}
    if output == "table":
        print_table(["NAME", "KUBECONFIG"], [*paths.items()])
    else:
        print_data({"kubeconfigs": paths}, output)


@app.command
def down(*, directory: Directory = None) -> None:
    """Stop the test bed, and erase its directory.

    Example: `tenantry testbed down`

    Parameters
    ----------
    directory
        The directory that was given to `up`.
    """
    from testbed import detached

    detached.tear_down(_resolved(directory))
    print("test bed stopped")


def _resolved(directory: Path | None) -> Path:
    import platformdirs

    return (directory or platformdirs.user_cache_path("tenantry") / "testbed").absolute()
