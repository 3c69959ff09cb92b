import os
import ssl

from federation.pki import KeyPair
from sync.kube.client import Client, Connection

CA = KeyPair.authority("one")


async def test_retries_and_other_clusters_do_not_load_the_systems_cas_again(monkeypatch):
    async with Client(Connection("https://first.invalid")):
        loads = []
        monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: loads.append(1))
    for number in range(3):
        async with Client(Connection(f"https://dead-{number}.invalid")):
            assert not loads


def test_connections_share_a_context_only_if_they_trust_the_same():
    pem, other = CA.certificate_pem.decode(), KeyPair.authority("two").certificate_pem.decode()
    context = Connection("https://a.invalid", pem).tls()
    assert Connection("https://b.invalid", pem).tls() is context
    assert Connection("https://a.invalid", other).tls().get_ca_certs() != context.get_ca_certs()
    assert Connection("https://a.invalid", insecure=True).tls().verify_mode == ssl.CERT_NONE
    assert Connection("https://a.invalid").tls().verify_mode == ssl.CERT_REQUIRED


def test_a_client_certificate_is_read_again_only_when_its_file_changes(tmp_path):
    file = tmp_path / "me.pem"
    file.write_bytes(CA.issue("me").pem)
    connection = Connection("https://a.invalid", client_certificate=(str(file), str(file)))
    first = connection.tls()
    assert connection.tls() is first
    file.write_bytes(CA.issue("me").pem)
    os.utime(file, (1, 1))
    assert connection.tls() is not first
