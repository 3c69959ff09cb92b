"""What the API does with clients that ask too much, or at random."""

import http.client
import os
import socket
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import orjson
import pytest

from e2e.harness import manifest, metric, unique
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.waiting import wait_for

TENANTS = Tenant.kind.path()


@pytest.fixture(scope="module")
def front(programs, tmp_path_factory):
    """Without controllers, so that it never dials an endpoint that a fuzzer has made up."""
    directory = tmp_path_factory.mktemp("front")
    with (
        EtcdServer(directory / "etcd") as etcd,
        Hub(directory / "hub", f"--etcd={etcd.url}", "--roles=api") as hub,
    ):
        yield hub
    assert "Traceback" not in hub.log.read_text()


def test_yaml_that_expands_without_end_is_refused(front):
    levels = [f"l{at}: &l{at} [{', '.join([f'*l{at - 1}'] * 9)}]" for at in range(1, 12)]
    body = "\n".join(["l0: &l0 x", *levels]).encode()
    answer = front.api.send("POST", TENANTS, body, Content_Type="application/yaml")
    assert (answer.status, b"aliases" in answer.data) == (400, True)


@pytest.mark.slow
def test_a_watcher_that_does_not_read_is_dropped_and_can_resume(front):
    path = Tenant.kind.path(name := unique())
    start = front.api.create(TENANTS, manifest(name))["metadata"]["resourceVersion"]
    watch = f"{TENANTS}?watch=true&fieldSelector=metadata.name={name}&resourceVersion={start}"
    tls = ssl.create_default_context(cadata=front.api.ca)
    with closing(http.client.HTTPSConnection(front.address, context=tls)) as sleeper:
        sleeper.connect()
        sleeper.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sleeper.request("GET", watch, headers={"Authorization": f"Bearer {front.api.token}"})
        changes = [{"metadata": {"annotations": {"a": f"{serial:250000}"}}} for serial in range(50)]
        versions = [front.api.merge(path, each)["metadata"]["resourceVersion"] for each in changes]
        wait_for("its end", lambda: metric(front, "tenantry_api_requests_total", verb="watch"))

    def resumed_from(version):
        answer = front.api.send("GET", f"{watch.removesuffix(start)}{version}&timeoutSeconds=1")
        return [orjson.loads(line) for line in answer.data.splitlines()]

    # The history holds 4 MiB, which is the last 16 of these changes.
    assert [event["type"] for event in resumed_from(versions[-16])] == ["MODIFIED"] * 15
    assert [event["object"]["reason"] for event in resumed_from(start)] == ["Expired"]


@pytest.mark.parametrize("root", ["apis/tenantry.io/v1alpha1", "api/v1"])
@pytest.mark.slow
def test_schemathesis_gets_no_server_error(front, tmp_path, root):
    (tmp_path / "ca.crt").write_text(front.api.ca)
    # A watch would hold each request open for as long as it is allowed to.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"query.timeoutSeconds" = 1\n"query.watch" = false\n'
    )
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{front.api.server}/openapi/v3/{root}",
        f"--url={front.api.server}",
        f"--header=Authorization: Bearer {front.api.token}",
        "--tls-verify=ca.crt",
        "--checks=not_a_server_error",
        "--phases=fuzzing",
        f"--max-examples={os.environ.get('TENANTRY_FUZZ_EXAMPLES', 3)}",
        "--generation-deterministic",
        "--suppress-health-check=all",
        "--warnings=off",
    ]
    before = metric(front, "tenantry_api_requests_total")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert metric(front, "tenantry_api_requests_total") > before + 20
