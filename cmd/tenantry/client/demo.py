"""`tenantry demo`: starts a hub and three member clusters on loopback, and gives a tour of them.

Every step runs a real command, and shows its real output. The tour applies two Tenants, and then
shows how a tenant's budget (one quota over all its clusters) moves to where its pods are.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

from rich.console import Console

from federation.errors import TenantryError
from federation.kinds.event import Event
from federation.model.quantity import Quantity
from federation.runtime import programs
from sync.kube.errors import QUOTA_EXCEEDED, denial_in
from sync.kube.objects import NETWORK_POLICY, SERVICE_ACCOUNT
from tenants.kinds.report import UsageReport
from tenants.labels import RESTRICTION_NAME
from testbed.hub import TENANTRY, Hub
from testbed.members import Members
from testbed.waiting import wait_for

_CLUSTERS = {
    "eu-1": {"env": "prod", "region": "eu"},
    "us-1": {"env": "prod", "region": "us"},
    "dev-1": {"env": "dev", "region": "eu"},
}
_AS_DEVELOPER = "--as=ada --as-group=search-team -n search"
_IMAGE = "--image=registry.example.com/indexer:1"


def run_demo(*, once: bool) -> None:
    """Give the tour. Unless `once`, keep everything running afterwards, until a signal."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    console = Console(highlight=False, markup=False, soft_wrap=True)
    # The tour depends on what the pinned kubectl prints and accepts, so PATH is not searched.
    kubectl = programs.fetch("kubectl")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenantry-demo-")))
        console.print("Starting three Kubernetes control planes and a hub...", style="bold")
        members = stack.enter_context(Members(directory))
        members.start(list(_CLUSTERS))
        tour = Tour(console, kubectl, stack.enter_context(Hub(directory / "hub")), members)
        # A second Ctrl-C must not cut the clean-up short.
        stack.callback(signal.signal, signal.SIGINT, signal.SIG_IGN)
        tour.run()
        if not once:
            tour.suggest_commands()
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()


class Tour:
    def __init__(self, console: Console, kubectl: Path, hub: Hub, members: Members) -> None:
        self._console = console
        self._program = kubectl
        self._hub = hub
        self._members = {member.name: member for member in members.clusters}
        self._directory = hub.directory.parent

    def run(self) -> None:
        self._join_clusters()
        self._apply_tenants()
        self._move_the_budget()
        self._repair_drift()
        self._show_usage()

    def suggest_commands(self) -> None:
        self._say("Your turn. In another terminal:")
        path = shlex.quote(f"{self._program.parent}:{Path(sys.executable).parent}")
        for line in (
            f"cd {shlex.quote(str(self._directory))}",
            f'export KUBECONFIG=$PWD/hub/admin.kubeconfig PATH={path}:"$PATH"',
            "kubectl get tenants,clusters",
            "kubectl describe tenant search",
            "kubectl edit tenant search",
            "kubectl explain tenant.spec.quota",
            "kubectl label cluster dev-1 env=prod --overwrite",
            "kubectl --kubeconfig dev-1.kubeconfig get namespaces",
            "tenantry usage",
            "tenantry dashboard",
        ):
            self._console.print(f"  {line}", style="cyan")
        self._say("Press Ctrl-C to stop everything.")

    def _join_clusters(self) -> None:
        self._say("1. The clusters join the hub.")
        for name, labels in _CLUSTERS.items():
            flags = " ".join(f"--label {key}={value}" for key, value in labels.items())
            self._tenantry(f"cluster join {name} --member-kubeconfig {name}.kubeconfig {flags}")

    def _apply_tenants(self) -> None:
        self._say("2. Two tenants are applied to the hub, and appear on the clusters they select.")
        (self._directory / "tenants").mkdir()
        for example in (files("tenantry") / "examples").iterdir():
            (self._directory / "tenants" / example.name).write_bytes(example.read_bytes())
        self._kubectl("apply -f tenants/")
        self._kubectl("wait --for=condition=Ready tenants --all --timeout=60s")
        self._kubectl("get tenants")
        self._kubectl("-n search get quota,limits,netpol,rolebindings -o name", on="eu-1")

    def _move_the_budget(self) -> None:
        self._say(
            "3. The team search has 6 pods in all. While nothing runs, they are spread evenly."
        )
        for member in self._members.values():
            account = SERVICE_ACCOUNT.path("default", "search")
            wait_for("the default service account", partial(member.api.find, account))
        self._tenantry("usage search")

        self._say("It wants all six in eu-1, so the budget moves there.")
        self._kubectl(f"{_AS_DEVELOPER} create deployment indexer --replicas=6 {_IMAGE}", on="eu-1")
        self._await_pods({"eu-1": "6"})
        self._tenantry("usage search")

        self._say("A seventh is refused, on any cluster.")
        self._kubectl(f"{_AS_DEVELOPER} run spare {_IMAGE}", on="us-1", denial=QUOTA_EXCEEDED)

        self._say("When the work moves to us-1, so does the budget.")
        self._kubectl(f"{_AS_DEVELOPER} scale deployment indexer --replicas=2", on="eu-1")
        self._kubectl(f"{_AS_DEVELOPER} create deployment indexer --replicas=4 {_IMAGE}", on="us-1")
        self._await_pods({"eu-1": "2", "us-1": "4"})

    def _await_pods(self, wanted: Mapping[str, str]) -> None:
        def is_as_wanted(report: UsageReport) -> bool:
            pods = Quantity.parse(wanted.get(report.name, "0"))
            return report.status.used["pods"] == report.status.granted["pods"] == pods

        def is_reported() -> bool:
            listed = self._hub.api.get(UsageReport.kind.path(namespace="search"))["items"]
            return all(map(is_as_wanted, map(UsageReport.from_document, listed)))

        wait_for("the budget to move", is_reported)

    def _repair_drift(self) -> None:
        self._say("4. An admin deletes the team's network policy by hand. The hub puts it back.")
        self._kubectl(f"-n search delete netpol {RESTRICTION_NAME} --wait=false", on="us-1")
        policy = NETWORK_POLICY.path(RESTRICTION_NAME, "search")
        wait_for("the repair", partial(self._members["us-1"].api.find, policy))
        self._kubectl("-n search get netpol", on="us-1")
        repairs = f"{Event.kind.path(namespace='search')}?fieldSelector=reason=DriftRepaired"
        wait_for("the repair's event", lambda: self._hub.api.get(repairs)["items"])
        self._kubectl("-n search get events")

    def _show_usage(self) -> None:
        self._say("5. Usage has flowed back from every cluster.")
        self._tenantry("usage")
        self._tenantry("usage search --from 1h --by cluster")

        self._say("The team deletes its Deployments, which frees the budget for you.")
        for cluster in ("eu-1", "us-1"):
            self._kubectl(f"{_AS_DEVELOPER} delete deployment indexer", on=cluster)

    def _say(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def _kubectl(self, line: str, *, on: str | None = None, denial: str | None = None) -> None:
        line = f"--kubeconfig {on}.kubeconfig {line}" if on else line
        self._show(f"kubectl {line}", [str(self._program), "--cache-dir=cache"], denial)

    def _tenantry(self, line: str) -> None:
        self._show(f"tenantry {line}", TENANTRY)

    def _show(self, line: str, program: Sequence[str], denial: str | None = None) -> None:
        """Run a command and print its output. It must succeed, or be denied for this reason."""
        self._console.print(f"$ {line}", style="cyan")
        done = subprocess.run(
            [*program, *shlex.split(line)[1:]],
            cwd=self._directory,
            env=os.environ | {"KUBECONFIG": str(self._hub.kubeconfig)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self._console.print(done.stdout, end="", style="red" if done.returncode else None)
        found = denial_in(done.stdout)
        if not (found and found.reason == denial if denial else done.returncode == 0):
            raise TenantryError(f"`{line}` did not do what the tour expects")
