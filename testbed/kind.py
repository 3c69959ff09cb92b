"""Member clusters in Docker, made by kind."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from federation.errors import TenantryError
from federation.model.base import digest
from federation.runtime.programs import locate

_CONFIG = Path(__file__).with_suffix(".yaml")
_RECORD = "kind-clusters"
_HINT = "without --driver kind, the test bed needs no Docker"


def require_docker() -> None:
    if (docker := shutil.which("docker")) is None:
        raise TenantryError(f"kind needs Docker, and there is no docker on PATH; {_HINT}")
    done = subprocess.run([docker, "info"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise TenantryError(f"kind needs Docker, which says: {_last_line(done)}; {_HINT}")


def create(directory: Path, names: Sequence[str]) -> dict[str, Path]:
    """Create the clusters, and return a kubeconfig for each. The user's own is not touched."""
    kubeconfigs = {name: directory / f"{name}.kubeconfig" for name in names}
    for name, kubeconfig in kubeconfigs.items():
        cluster = f"tenantry-{digest(str(directory))[:6]}-{name}"
        with (directory / _RECORD).open("a") as record:
            print(cluster, file=record)
        _kind("create", cluster, kubeconfig, f"--config={_CONFIG}", "--wait=5m")
    return kubeconfigs


def delete(directory: Path) -> None:
    """Delete the clusters that were created for this directory, if there are any."""
    record = directory / _RECORD
    for cluster in record.read_text().split() if record.exists() else ():
        _kind("delete", cluster, directory / "deleted.kubeconfig")


def _kind(verb: str, cluster: str, kubeconfig: Path, *flags: str) -> None:
    arguments = [verb, "cluster", f"--name={cluster}", f"--kubeconfig={kubeconfig}", *flags]
    done = subprocess.run([locate("kind"), *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise TenantryError(f"kind cannot {verb} {cluster}: {_last_line(done)}")


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
    return next((line for line in lines if line.startswith("ERROR")), lines[-1])
