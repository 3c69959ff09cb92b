"""Backups and restores that meet a pipe, a link, a full disk or a broken etcd."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.harness import one_line_error, tenantry
from e2e.real import unless
from federation import backup
from testbed.hub import TENANTRY, Hub


@pytest.fixture
def saved(hub, tmp_path):
    """A backup, and a data directory that has only its keys."""
    hub.run("backup", tmp_path / "backup")
    shutil.copytree(hub.directory / "keys", tmp_path / "new" / "keys")
    return tmp_path / "backup", tmp_path / "new"


def test_a_backup_goes_through_a_pipe_or_a_link_and_replaces_neither(hub, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(tmp_path / "target")

    with ThreadPoolExecutor(1) as pool:
        piped = pool.submit(pipe.read_bytes)
        hub.run("backup", pipe)
    hub.run("backup", link)
    printed = hub.run("backup", "/dev/stdout").encode()

    assert (pipe.is_fifo(), link.is_symlink()) == (True, True)
    for content in (piped.result(), (tmp_path / "target").read_bytes(), printed):
        assert backup.read(content).entries


def test_after_a_failed_restore_the_hub_does_not_start_empty(saved, tmp_path):
    file, directory = saved
    (broken := tmp_path / "etcd").write_text("#!/bin/sh\necho etcd Version: 3.4.23\n")
    broken.chmod(0o700)
    with_broken_etcd = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    failed = tenantry("restore", file, "--data-dir", directory, env=with_broken_etcd)
    served = tenantry("serve", "--data-dir", directory, "--listen", "127.0.0.1:0")

    assert "etcd exited" in one_line_error(failed)
    assert "has not finished; run it again" in one_line_error(served)
    assert tenantry("restore", file, "--data-dir", directory).returncode == 0
    with Hub(directory) as hub:
        assert "The backup is from" in hub.run("restore", "diff")


def test_a_restore_onto_a_full_disk_says_so(saved, tmp_path):
    file, directory = saved
    private = ["unshare", "--map-root-user", "--mount"]
    unless(subprocess.run([*private, "true"]).returncode and "cannot make a mount namespace")
    (small := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=20m none "$0" && exec "$@"'
    restore = ["restore", file, "--data-dir", small, "--keys-dir", directory / "keys"]

    done = subprocess.run(
        [*private, "sh", "-c", script, small, *TENANTRY, *restore], capture_output=True, text=True
    )

    assert "is too full for etcd" in one_line_error(done)
