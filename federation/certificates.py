"""Keeps a TLS serving certificate current without a restart, for the hub's API and for webhooks."""

import asyncio
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import structlog
from cryptography import x509
from prometheus_client import Gauge

from federation.errors import TenantryError
from federation.model.clock import now
from federation.pki import KeyPair

_INTERVAL = 2
_WARN_BEFORE_EXPIRY = timedelta(days=30)
_WARNING_INTERVAL = timedelta(hours=1)

_EXPIRY = Gauge("tenantry_certificate_expiry_seconds", "When it expires, in Unix time.", ["name"])

log = structlog.get_logger()


@dataclass(frozen=True)
class CertificateFiles:
    certificate: Path
    key: Path


class ServingCertificate:
    """A certificate that is reloaded from files, or else is issued and renewed by the hub's CA."""

    def __init__(
        self, authority: KeyPair, hosts: Sequence[str], files: CertificateFiles | None
    ) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority = authority
        self._hosts = hosts
        self._files = files
        self._pem = b""
        self._warned_at = now() - _WARNING_INTERVAL
        self.refresh()

    async def run(self) -> None:
        problem = None
        while True:
            await asyncio.sleep(_INTERVAL)
            try:
                self.refresh()
                problem = None
            except (TenantryError, OSError) as error:
                if str(error) != problem:
                    log.error("keeping the old serving certificate", error=str(error))
                problem = str(error)

    def refresh(self) -> None:
        if self._files:
            pem = self._files.certificate.read_bytes() + b"\n" + self._files.key.read_bytes()
        elif self._pem and not is_past_two_thirds(x509.load_pem_x509_certificate(self._pem)):
            pem = self._pem
        else:
            pem = self._authority.issue("tenantry", self._hosts).pem
        if pem != self._pem:
            self._load(pem)
        self._report_expiry()

    def _load(self, pem: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(pem)
            file.flush()
            try:
                # Load it into a throwaway context first, since a half-written pair would break the
                # context that is in use.
                for context in (ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), self.context):
                    context.load_cert_chain(file.name, password="")
            except ssl.SSLError as error:
                problem = f"the serving certificate and its key are unusable: {error}"
                raise TenantryError(problem) from error
        self._pem = pem

    def _report_expiry(self) -> None:
        certificates = {"serving": x509.load_pem_x509_certificate(self._pem)}
        certificates |= {} if self._files else {"ca": self._authority.certificate}
        for name, certificate in certificates.items():
            expires = certificate.not_valid_after_utc
            _EXPIRY.labels(name).set(expires.timestamp())
            is_near = expires - now() < _WARN_BEFORE_EXPIRY and is_past_two_thirds(certificate)
            if is_near and now() - self._warned_at >= _WARNING_INTERVAL:
                log.warning("a certificate expires soon", name=name, expires=expires.isoformat())
                self._warned_at = now()


def is_past_two_thirds(certificate: x509.Certificate) -> bool:
    """Whether two thirds of the certificate's life have passed, so that it is due for renewal."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return now() > start + (end - start) * 2 / 3
