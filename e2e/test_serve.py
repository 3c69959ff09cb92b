"""Starting, stopping and operating the hub."""

import re
import signal
import socket
import stat

import orjson
import psutil
import pytest

from e2e.harness import manifest, one_line_error, tenantry
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.waiting import wait_for

TENANTS = Tenant.kind.path()

pytestmark = pytest.mark.usefixtures("programs")


def own_etcd(hub):
    [etcd] = psutil.Process(hub.process.pid).children()
    return etcd


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def try_create(hub, name):
    return hub.api.send(
        "POST", TENANTS, orjson.dumps(manifest(name)), Content_Type="application/json"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_however_it_ends_no_write_is_lost_and_no_process_is_left(tmp_path, number):
    with Hub(tmp_path / ("a deep directory" * 8)) as hub:
        api, etcd = hub.api, own_etcd(hub)
        uid = api.create(TENANTS, manifest("kept"))["metadata"]["uid"]

        hub.process.send(number)
        wait_for("both to end", lambda: hub.process.exit_code is not None and has_ended(etcd))
        assert hub.process.exit_code == (-number if number == signal.SIGKILL else 0)

        hub.start()
        assert api.get(f"{TENANTS}/kept")["metadata"]["uid"] == uid
    assert all("event" in orjson.loads(line) for line in hub.log.read_text().splitlines())


def test_its_own_etcd_is_restarted(tmp_path):
    with Hub(tmp_path / "hub") as hub:
        hub.api.create(TENANTS, manifest("before"))
        own_etcd(hub).kill()
        wait_for("writes to work again", lambda: try_create(hub, "after").status in (201, 409))
        wait_for("readiness", hub.api.is_ready)
        assert len(hub.api.get(TENANTS)["items"]) == 2


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_without_etcd_writes_get_503_until_it_returns(tmp_path, fault):
    with EtcdServer(tmp_path / "etcd") as etcd, Hub(tmp_path / "hub", "--etcd", etcd.url) as hub:
        hub.api.create(TENANTS, manifest("before"))
        etcd.process.send(fault)

        refused = try_create(hub, "during")
        assert refused.status == 503
        assert f"etcd at {etcd.url} is unavailable" in refused.data.decode()
        assert "[-]etcd failed" in hub.api.send("GET", "/readyz").data.decode()
        assert hub.api.send("GET", "/livez").status == 200
        assert hub.api.get(f"{TENANTS}?resourceVersion=0")["items"]

        etcd.process.kill()
        etcd.start()
        wait_for("readiness", hub.api.is_ready)
        assert try_create(hub, "during").status == 201


def test_health_checks_are_named_and_need_no_token(hub):
    answer = hub.api.send("GET", "/readyz?verbose", Authorization="")
    lines = answer.data.decode().splitlines()
    assert re.fullmatch(r"\[\+\]etcd-space ok: \d+ MiB of \d+ MiB in use", lines.pop(3))
    assert lines == [
        "[+]ping ok",
        "[+]etcd ok",
        "[+]cache ok",
        "readyz check passed",
    ]
    assert hub.api.send("GET", "/readyz/etcd").data == b"ok"


def test_secrets_on_disk_are_the_owners_alone(hub):
    for path in (hub.directory, hub.kubeconfig, *(hub.directory / "keys").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_used_port_gives_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = tenantry("serve", "--data-dir", tmp_path, "--listen", address)
    assert one_line_error(done) == f"error: cannot listen on {address}: address already in use"


def test_a_used_data_directory_gives_one_line(hub):
    done = tenantry("serve", "--data-dir", hub.directory, "--listen", "127.0.0.1:0")
    assert "is in use by another tenantry process" in one_line_error(done)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "7443"], "is not HOST:PORT"),
        (["--etcd", "somewhere", "--listen", "127.0.0.1:0"], "is not an etcd URL"),
        (["--etcd-ca", "ca.pem"], "need --etcd"),
        (["--compact-every", "soon"], "is not a duration"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_wrong_flag_gives_one_line(tmp_path, flags, cause):
    assert cause in one_line_error(tenantry("serve", "--data-dir", tmp_path, *flags))
