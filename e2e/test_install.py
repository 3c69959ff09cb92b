"""Installing into a clean environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(
        command, capture_output=True, text=True, env=env | options.pop("env", {}), **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
def test_a_wheel_and_a_git_url_install_the_same_files_and_the_demo_runs_from_them(
    programs, tmp_path
):
    source, scratch, pip = tmp_path / "source", tmp_path / "tmp", [sys.executable, "-m", "pip"]
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(name):
            shutil.copy(name, source / name, follow_symlinks=False)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-m", "it"],
    ):
        run("git", *step, cwd=source)
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    run(
        *pip,
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path / "from-git",
        f"git+{source.as_uri()}",
    )
    shutil.rmtree(source)

    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    pinned = ("--constraint", "constraints.txt")
    run(*pip, "--python", venv, "install", "--no-compile", *pinned, *tmp_path.glob("*.whl"))

    [site] = venv.glob("lib/*/site-packages")
    packages = [it for it in (tmp_path / "from-git").iterdir() if (it / "__init__.py").exists()]
    for package in packages:
        run("diff", "--recursive", package, site / package.name)
    assert (site / "tenantry/dashboard/static/pages/fleet.js").exists()
    assert len(packages) == 7

    scratch.mkdir()
    tour = run(venv / "bin/tenantry", "demo", "--once", cwd=scratch, env={"TMPDIR": str(scratch)})
    for shown in ("exceeded quota", "DriftRepaired", "(total)"):
        assert shown in tour
    assert [*Path(scratch).iterdir()] == []
