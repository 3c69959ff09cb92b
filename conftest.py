import os
from pathlib import Path

import pytest
from hypothesis import settings

from federation.runtime.programs import fetch

pytest.register_assert_rewrite("e2e.harness", "e2e.isolations", "e2e.policies", "e2e.workloads")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def programs():
    """Put the pinned builds first on PATH, so that results do not depend on the machine's own."""
    directories = [str(fetch(name).parent) for name in ("etcd", "kubectl", "kube-apiserver")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join([*directories, os.environ["PATH"]]))
        patch.setenv("GOGC", "800")  # Memory for time, which the tests are shorter of.
        patch.setenv("GOMEMLIMIT", "700MiB")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


def pytest_addoption(parser):
    parser.addoption("--pull", action="store_true", help="join the shared members through agents")
    parser.addoption(
        "--members",
        nargs=4,
        type=Path,
        metavar="KUBECONFIG",
        help="use these fresh clusters, which are good for nothing afterwards",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "programs" in item.fixturenames:
            item.add_marker(pytest.mark.programs)
        if config.getoption("members") and item.get_closest_marker("own_members"):
            item.add_marker(pytest.mark.skip("it needs the test bed's own members and nodes"))
