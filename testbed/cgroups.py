"""Cgroups of version 1, nested under our own so that our limits still bind what is in them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tenacity

_ROOT = Path("/sys/fs/cgroup")
_PERIOD_MICROSECONDS = 100_000


def are_writable(controllers: Iterable[str]) -> bool:
    own = _own()
    return all(name in own and os.access(own[name], os.W_OK) for name in controllers)


def nested_by(pid: int, controller: str) -> Path:
    """The cgroup that `nested` has created in the process with this PID."""
    return _own()[controller] / f"tenantry-{pid}"


@contextmanager
def nested(controllers: Sequence[str]) -> Iterator[list[Path]]:
    """Create a cgroup under our own for each controller, and remove them when the block ends."""
    groups = [nested_by(os.getpid(), name) for name in controllers]
    try:
        for name, group in zip(controllers, groups, strict=True):
            group.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
                (group / setting).write_text((group.parent / setting).read_text())
        yield groups
    finally:
        for group in groups:
            _remove(group)


@contextmanager
def cpu_limit(pids: Sequence[int], cores: float) -> Iterator[None]:
    """Hold processes to a limit that they share, as a container's do."""
    with nested(["cpu"]) as [group]:
        (group / "cpu.cfs_period_us").write_text(str(_PERIOD_MICROSECONDS))
        (group / "cpu.cfs_quota_us").write_text(str(int(cores * _PERIOD_MICROSECONDS)))
        try:
            for pid in pids:
                (group / "cgroup.procs").write_text(str(pid))
            yield
        finally:
            for member in (group / "cgroup.procs").read_text().split():
                (group.parent / "cgroup.procs").write_text(member)


def _own() -> dict[str, Path]:
    """The cgroup of this process in each hierarchy."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: _ROOT / name / path.lstrip("/") for _, name, path in lines}


@tenacity.retry(wait=tenacity.wait_fixed(0.1), stop=tenacity.stop_after_delay(10), reraise=True)
def _remove(group: Path) -> None:
    """Retried, because a cgroup cannot be removed until the last of its processes has ended."""
    for directory, _, _ in os.walk(group, topdown=False):
        Path(directory).rmdir()
