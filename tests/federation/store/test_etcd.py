import signal
from contextlib import ExitStack

import pytest

from federation.errors import TenantryError, Unavailable
from federation.pki import KeyPair
from federation.store import writes
from federation.store.endpoint import EtcdTls
from federation.store.etcd import Etcd
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from tests.builders import tenant


@pytest.fixture
def secured(programs, tmp_path):
    """Three members that demand client certificates, and what a client needs for them."""
    authority = KeyPair.authority("etcd-ca")
    (tmp_path / "ca.pem").write_bytes(authority.certificate_pem)
    (tmp_path / "server.pem").write_bytes(authority.issue("etcd", ["127.0.0.1"]).pem)
    servers = {name: EtcdServer(tmp_path / name, "https") for name in "abc"}
    with ExitStack() as stack:
        for name, server in servers.items():
            server.flags |= {
                "name": name,
                "initial-cluster": ",".join(f"{n}={s.peer_url}" for n, s in servers.items()),
                "election-timeout": 1000,
                "cert-file": tmp_path / "server.pem",
                "key-file": tmp_path / "server.pem",
                "trusted-ca-file": tmp_path / "ca.pem",
                "client-cert-auth": "true",
            }
            stack.enter_context(server)
        client = authority.issue("hub")
        tls = EtcdTls(authority.certificate_pem, client.certificate_pem, client.key_pem)
        yield list(servers.values()), tls


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
async def test_work_goes_on_when_the_endpoint_in_use_fails(secured, open_store, patiently, fault):
    servers, tls = secured
    store = await open_store(*(server.url for server in servers), tls=tls)

    for number, server in enumerate(servers[:2] if fault == signal.SIGSTOP else servers[:1]):
        server.process.send(fault)
        wanted = tenant(f"t{number}")
        await patiently(store.modify, Tenant, wanted.name, lambda old, new=wanted: old or new)
        await patiently(store.catch_up)
        assert store.view(Tenant).get(wanted.name)
        server.process.send(signal.SIGCONT)


async def test_without_a_client_certificate_there_is_no_way_in(secured, open_store, connect):
    servers, tls = secured
    store = await open_store(servers[0].url, tls=tls)
    await store.commit(writes.create(tenant()))
    with pytest.raises(Unavailable):
        await connect(servers[0].url, tls=EtcdTls(tls.ca)).get("/tenantry/format")


@pytest.mark.parametrize(
    ("url", "tls", "cause"),
    [
        ("localhost:2379", None, "is not an etcd URL"),
        ("http://a:1", EtcdTls(b"ca"), "not an https"),
    ],
)
async def test_a_misconfigured_endpoint_is_refused(url, tls, cause):
    with pytest.raises(TenantryError, match=cause):
        Etcd([url], tls)
