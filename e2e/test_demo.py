"""The demo and the test bed, as a newcomer runs them."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import orjson
import psutil
import pytest

from e2e.alone import borrowed
from e2e.harness import Kubectl, one_line_error, tenantry
from testbed.hub import TENANTRY
from testbed.waiting import wait_for

pytestmark = pytest.mark.usefixtures("programs")


def alive(processes):
    return [
        each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
    ]


def test_ctrl_c_in_the_middle_of_the_demo_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*TENANTRY, "demo"], stdout=subprocess.PIPE) as demo:
        try:
            children = psutil.Process(demo.pid).children
            started = wait_for("etcd and the API servers", lambda: children()[3:] and children())
        finally:
            demo.send_signal(signal.SIGINT)

    assert (demo.returncode, alive(started), list(tmp_path.iterdir())) == (130, [], [])


def test_the_tutorial_does_what_it_says(tmp_path):
    """Each block of commands is run, and each of its lines that begin with # must be printed."""
    blocks = re.findall(r"(?s)```sh\n(.*?)```", Path("docs/tutorial.md").read_text())
    script = "".join(blocks)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        done = subprocess.run(
            ["bash", "-e"],
            input=script,
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "KUBECACHEDIR": str(tmp_path / "cache")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        tenantry("testbed", "down", "--dir", tmp_path / "bed")

    promised = re.findall(r"(?m)^# (.*)", script)
    printed = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout
    assert promised
    assert [each for each in promised if " ".join(each.split()) not in printed] == [], done.stdout


@pytest.mark.slow
def test_a_test_bed_stays_up_until_it_is_taken_down(tmp_path):
    bed = tmp_path / "bed"
    try:
        up = tenantry("testbed", "up", "--clusters", "1", "--hub", "--dir", bed)
        assert up.returncode == 0, up.stderr
        kubeconfigs = dict(line.split() for line in up.stdout.splitlines()[1:])
        assert "healthy" in Kubectl(Path(kubeconfigs["hub"]))("get", "cluster", "member-1")
        assert "testbed down" in one_line_error(tenantry("testbed", "up", "--dir", bed))
        started = [
            psutil.Process(pid) for pid, _ in orjson.loads((bed / "processes.json").read_bytes())
        ]
    finally:
        down = tenantry("testbed", "down", "--dir", bed)

    assert (down.returncode, len(started), alive(started), bed.exists()) == (0, 6, [], False)


def test_a_directory_with_other_files_is_never_made_a_test_bed_or_erased(tmp_path):
    (tmp_path / "thesis.txt").write_text("precious")
    assert "is not empty" in one_line_error(tenantry("testbed", "up", "--dir", tmp_path))
    assert "no test bed" in one_line_error(tenantry("testbed", "down", "--dir", tmp_path))
    assert (tmp_path / "thesis.txt").exists()


def with_programs(directory, **scripts):
    """An environment whose PATH starts with these stand-ins."""
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    return os.environ | {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}


def test_without_docker_the_kind_driver_says_so_and_leaves_nothing(tmp_path):
    up = ("testbed", "up", "--driver=kind", "--dir", tmp_path / "bed")
    assert "no docker on PATH" in one_line_error(tenantry(*up, env=os.environ | {"PATH": ""}))
    stopped = with_programs(tmp_path, docker="echo 'the daemon is not running' >&2; exit 1")
    assert "the daemon is not running" in one_line_error(tenantry(*up, env=stopped))
    assert not (tmp_path / "bed").exists()


def test_the_kind_driver_joins_what_kind_makes_and_deletes_only_that(members, tmp_path):
    """Docker cannot be assumed, so a script stands in for kind and hands out a real member."""
    bed, calls = tmp_path / "bed", tmp_path / "calls"
    with borrowed(members["spare"]) as spare:
        kind = f'echo "$1 $3" >> {calls}; cp {spare.kubeconfig} "${{4#--kubeconfig=}}"'
        env = with_programs(tmp_path, docker="true", kind=kind)
        try:
            up = tenantry(
                "testbed", "up", "--driver=kind", "--clusters=1", "--hub", "--dir", bed, env=env
            )
            assert up.returncode == 0, up.stderr
            assert "healthy" in Kubectl(bed / "hub/admin.kubeconfig")("get", "cluster", "member-1")
        finally:
            tenantry("testbed", "down", "--dir", bed, env=env)
    created, deleted = calls.read_text().splitlines()
    assert deleted == created.replace("create", "delete")
