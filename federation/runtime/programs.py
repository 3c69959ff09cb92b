"""Finds and starts external programs: from PATH, or else fetched once from conda-forge.

The hub needs etcd. The Kubernetes programs are for the local clusters that demos and tests start.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from federation.errors import TenantryError
from federation.runtime.process import Process

KUBERNETES_VERSION = os.environ.get("TENANTRY_KUBERNETES") or "1.34.3"

_PACKAGES = {
    "etcd": "etcd=3.4.16",
    "kubectl": "kubernetes-client=1.34.3",
    "kube-apiserver": f"kubernetes-server={KUBERNETES_VERSION}",
    "kube-controller-manager": f"kubernetes-server={KUBERNETES_VERSION}",
    "kube-scheduler": f"kubernetes-server={KUBERNETES_VERSION}",
    "kind": "kubernetes-kind=0.31.0",
    "opa": "opa=1.17.0",
    "helm": "kubernetes-helm=4.2.0",
    "prometheus": "prometheus=2.34.0",
    "kubelet": f"kubernetes-server={KUBERNETES_VERSION}",
}


def start_program(
    program: str,
    flags: Mapping[str, object],
    directory: Path,
    *,
    detached: bool = False,
    executable: Path | None = None,
) -> Process:
    """Run a program in a directory, where it also logs."""
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    command = [str(executable or locate(program)), *arguments]
    # etcd refuses to start if a variable that was meant for another etcd shadows a flag.
    env = {name: value for name, value in os.environ.items() if not name.startswith("ETCD_")}
    return Process(command, directory / f"{program}.log", cwd=directory, env=env, detached=detached)


def locate(program: str) -> Path:
    found = shutil.which(program)
    return Path(found).absolute() if found else fetch(program)


def fetch(program: str) -> Path:
    """The pinned build of a program, from the user's cache. Downloads it the first time."""
    package = _PACKAGES[program]
    cache = platformdirs.user_cache_path("tenantry", ensure_exists=True)
    prefix = cache / package.replace("=", "-")
    complete = prefix / ".complete"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
            # In a child, so that the solver's memory and threads do not stay with a server.
            command = [sys.executable, "-m", __name__, package, str(prefix)]
            outcome = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            if outcome.returncode != 0:
                cause = " ".join(outcome.stdout.split()) or f"status {outcome.returncode}"
                raise TenantryError(
                    f"cannot fetch {package} from conda-forge ({cause}); "
                    f"install {program} yourself and put it on PATH"
                )
            complete.touch()
    return prefix / "bin" / program


async def _install(package: str, prefix: str) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # noqa: BLE001 - rattler's errors share no base; the parent reports it
        print(error, flush=True)
        os._exit(1)
    # rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
