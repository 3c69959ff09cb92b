from datetime import timedelta

from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from federation import certificates, pki
from federation.keys import Keys
from federation.model.clock import now


def test_the_hubs_own_certificate_is_renewed_and_its_cas_end_is_warned_of(tmp_path, monkeypatch):
    certificate = certificates.ServingCertificate(
        Keys.load(tmp_path).authority, ["localhost"], None
    )
    start = now()

    def days_left_on(day):
        moment = start + timedelta(days=day)
        for module in (pki, certificates):
            monkeypatch.setattr(module, "now", lambda: moment)
        certificate.refresh()
        expiry = REGISTRY.get_sample_value(
            "tenantry_certificate_expiry_seconds", {"name": "serving"}
        )
        return round((expiry - moment.timestamp()) / 86400)

    with capture_logs() as logs:
        assert [days_left_on(day) for day in (200, 300)] == [197, 397]
        assert logs == []
        days_left_on(3640)
    assert [(each["event"], each["name"]) for each in logs] == [
        ("a certificate expires soon", "ca")
    ]
