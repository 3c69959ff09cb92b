"""Installing into a clean environment, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

PIP = (sys.executable, "-m", "pip")


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(
        command, capture_output=True, text=True, env=env | options.pop("env", {}), **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Holds a wheel, and in from-git what a git URL installs. Their source is gone."""
    directory = tmp_path_factory.mktemp("built")
    source, identity = directory / "source", ("-c", "user.name=t", "-c", "user.email=t@t")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(name):
            shutil.copy(name, source / name, follow_symlinks=False)
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "it"]):
        run("git", *step, cwd=source)
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, source)
    target = ("--target", directory / "from-git")
    run(*PIP, "install", "--no-deps", "--no-compile", *target, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    return directory


def test_a_wheel_and_a_git_url_install_the_same_files(built, tmp_path):
    shutil.unpack_archive(*built.glob("*.whl"), tmp_path, "zip")
    packages = [it for it in (built / "from-git").iterdir() if (it / "__init__.py").exists()]
    for package in packages:
        run("diff", "--recursive", package, tmp_path / package.name)
    assert (tmp_path / "tenantry/dashboard/static/pages/fleet.js").exists()
    assert len(packages) == 8


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_demo_runs_from_the_wheel_and_leaves_nothing_behind(programs, built, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    pinned = ("--constraint", "constraints.txt")
    run(*PIP, "--python", venv, "install", "--no-compile", *pinned, *built.glob("*.whl"))

    (scratch := tmp_path / "tmp").mkdir()
    tour = run(venv / "bin/tenantry", "demo", "--once", cwd=scratch, env={"TMPDIR": str(scratch)})
    for shown in ("exceeded quota", "DriftRepaired", "(total)"):
        assert shown in tour
    assert [*scratch.iterdir()] == []
