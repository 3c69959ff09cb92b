"""The last release, taken from the Git history, for the tests of an upgrade."""

import subprocess
import sys
from pathlib import Path

RELEASE = "d9b91099ab980f7b06f0d10650339fdba30f9944"


def unpack_release(directory):
    """Returns the command that runs it, with the libraries that are installed now."""
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert archive.returncode == 0, f"{archive.stderr.decode()}; try `git fetch --unshallow`"
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    # PYTHONSAFEPATH keeps the working directory, which holds today's packages, off the path.
    paths = f"PYTHONPATH={directory}:{directory / 'cmd'}"
    return ("/usr/bin/env", paths, "PYTHONSAFEPATH=1", sys.executable, "-m", "tenantry")
