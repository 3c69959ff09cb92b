"""Choosing which etcd program the hub runs on its data directory."""

import os
import shutil
import subprocess
from pathlib import Path

from federation.errors import TenantryError
from federation.runtime.files import write_private
from federation.runtime.programs import fetch
from federation.store.durability import parse_version, syncs_before_answering

_OLDEST = (3, 4)


def choose_etcd(directory: Path) -> Path:
    """Choose an etcd from PATH, or else download the version that Tenantry pins.

    It prefers one that syncs a write to disk before it answers: 3.4.21, 3.5.5 and their successors.

    etcd opens only data of its own minor version or the one before, so the directory records which
    version ran last, and a program that cannot open the data is passed over.
    """
    on_path = dict.fromkeys(shutil.which("etcd", path=entry) for entry in os.get_exec_path())
    found = {Path(file).absolute(): _version_of(Path(file)) for file in filter(None, on_path)}
    versions = {path: text for path, text in found.items() if parse_version(text) >= _OLDEST}
    record = directory / "version"
    last = record.read_text() if record.exists() else None
    if last is None and (directory / "etcd-data" / "member").exists():
        last = next(iter(versions.values()), "3.4.0")  # Unrecorded: assume the first on PATH.

    usable = [path for path, version in versions.items() if _can_open_data(version, last)]
    if not usable:
        usable = [pinned := fetch("etcd")]
        versions[pinned] = _version_of(pinned)
        if not _can_open_data(versions[pinned], last):
            raise TenantryError(
                f"the data in {directory} is from etcd {last}; put an etcd of that minor version "
                "or the next on PATH"
            )
    chosen = min(usable, key=lambda path: not syncs_before_answering(versions[path]))
    if versions[chosen] != last or not record.exists():
        write_private(record, versions[chosen].encode())
    return chosen


def _version_of(program: Path) -> str:
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return ".".join(map(str, parse_version(done.stdout)))


def _can_open_data(version: str, data_version: str | None) -> bool:
    if data_version is None:
        return True
    major, minor = parse_version(data_version)[:2]
    return parse_version(version)[:2] in ((major, minor), (major, minor + 1))
