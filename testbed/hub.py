"""A hub, run as a user would run it: `tenantry serve` in a process of its own."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from federation.errors import TenantryError
from federation.runtime.process import Process
from testbed.api import Api
from testbed.ports import LOOPBACK, free_port
from testbed.waiting import wait_for

TENANTRY = (sys.executable, "-m", "tenantry")


class Hub:
    def __init__(
        self,
        directory: Path,
        *flags: str,
        detached: bool = False,
        program: Sequence[str] = TENANTRY,
    ) -> None:
        self.program = program
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "admin.kubeconfig"
        self.log = self.directory.with_suffix(".log")
        self.address = f"{LOOPBACK}:{free_port()}"
        self.flags = flags
        self._detached = detached

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure or not self._detached:
            self.process.stop()

    def start(self) -> None:
        """Start the hub, or start it again with the same data and address."""
        self.kubeconfig.unlink(missing_ok=True)
        serve = ["serve", "--data-dir", str(self.directory), "--listen", self.address, *self.flags]
        self.process = Process([*self.program, *serve], self.log, detached=self._detached)
        try:
            wait_for("the hub", self._has_started, seconds=180)
        except BaseException:
            self.process.stop()
            raise

    def run(self, *arguments: str | Path) -> str:
        """Run a `tenantry` command against this hub, and return what it prints."""
        command = [*self.program, *arguments, "--kubeconfig", self.kubeconfig]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise TenantryError(done.stderr.strip().removeprefix("error: "))
        return done.stdout

    def join(self, name: str, kubeconfig: Path, labels: Mapping[str, str], *flags: str) -> str:
        labelled = [f"--label={key}={value}" for key, value in labels.items()]
        return self.run(
            "cluster", "join", name, "--member-kubeconfig", kubeconfig, *labelled, *flags
        )

    def _has_started(self) -> bool:
        self.process.require_alive()
        if not self.kubeconfig.exists():
            return False
        self.api = Api.from_kubeconfig(self.kubeconfig)
        return self.api.is_ready("?exclude=etcd-space")
