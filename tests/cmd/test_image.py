"""What would go into the container image."""

import subprocess
import tomllib
from pathlib import Path

from federation.keys import Keys

RULES = [line for line in Path(".dockerignore").read_text().splitlines() if line[0] != "#"]
PROJECT = tomllib.loads(Path("pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def build_context(root):
    everything, *exceptions = RULES
    assert everything == "*"
    return {str(path.relative_to(root)) for it in exceptions for path in root.glob(it[1:])}


def test_the_build_gets_every_file_of_the_packages():
    tracked = subprocess.run(["git", "ls-files", *PACKAGES], capture_output=True, text=True)
    needed = {*tracked.stdout.split(), "pyproject.toml", "constraints.txt", "README.md"}

    assert "federation/keys.py" in needed
    assert needed <= build_context(Path())


def test_no_key_in_the_checkout_reaches_the_build_or_git(tmp_path):
    for directory in (".", "hub", "manifests", *PACKAGES, "cmd/tenantry/dashboard/static"):
        Keys.load(tmp_path / directory / "keys")
        for name in ("admin.kubeconfig", "invitation", "hub.backup"):
            (tmp_path / directory / name).touch()
    secrets = [str(it.relative_to(tmp_path)) for it in tmp_path.rglob("*") if it.is_file()]

    ignored = subprocess.run(["git", "check-ignore", *secrets], capture_output=True, text=True)

    assert build_context(tmp_path) == set()
    assert ignored.stdout.split() == secrets


def test_the_image_takes_nothing_from_the_checkout_but_what_was_installed():
    *_, last_stage = Path("manifests/Dockerfile").read_text().split("\nFROM ")
    copied = [line.split()[1:3] for line in last_stage.splitlines() if line.startswith("COPY")]

    assert copied == [["--from=build", "/opt/tenantry"], ["--from=build", "/opt/programs/tenantry"]]
