"""`tenantry testbed`: the CLI commands that start and stop local clusters to try Tenantry on."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from federation.errors import UsageError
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
        How many clusters to start. Each takes about 400 MB.
    driver
        Run them as plain processes, or with kind in Docker.
    hub
        Also start a hub, and join the clusters to it.
    real_nodes
        Give each a real kubelet and containerd, instead of simulated nodes. Needs root.
    directory
        An empty or new directory for their state. By default, one in the user's cache.
    """
    from tenantry.client import testbeds
    from tenantry.client.printing import print_data, print_table

    if driver == "kind" and real_nodes:
        raise UsageError("--real-nodes: the nodes of --driver kind are always real")
    paths = testbeds.start(
        _directory_or_default(directory), clusters, driver, hub=hub, real_nodes=real_nodes
    )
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

    detached.tear_down(_directory_or_default(directory))
    print("test bed stopped")


def _directory_or_default(directory: Path | None) -> Path:
    import platformdirs

    return (directory or platformdirs.user_cache_path("tenantry") / "testbed").absolute()
