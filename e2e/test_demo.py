"""The demo and the test bed, as a newcomer runs them."""

import os
import signal
import subprocess
from itertools import takewhile
from pathlib import Path

import orjson
import psutil
import pytest

from e2e.alone import borrowed
from e2e.harness import Kubectl, one_line_error, tenantry
from testbed.hub import TENANTRY

pytestmark = pytest.mark.usefixtures("programs")


def alive(processes):
    return [
        each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
    ]


def test_the_demo_gives_its_tour_and_ctrl_c_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*TENANTRY, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            tour = "".join(takewhile(lambda line: "Press Ctrl-C" not in line, demo.stdout))
            started = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)

    assert demo.returncode == 0
    for shown in ("exceeded quota", "DriftRepaired", "(total)", "kubectl get tenants,clusters"):
        assert shown in tour
    assert len(started) == 13
    assert alive(started) == []
    assert list(tmp_path.iterdir()) == []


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
