"""The flags by which `tenantry serve` makes the hub consume Violations from NATS JetStream.

A Violation is a monitoring system's report that a pod breaches an SLO.
"""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from federation.errors import TenantryError, UsageError

if TYPE_CHECKING:
    from governance.intake.jetstream import Subject


@Parameter(name="*", group="Violations from NATS JetStream")
@dataclass(frozen=True, kw_only=True)
class NatsFlags:
    nats_url: str
    """The servers, separated by commas. A URL may hold a user and a password, or a token."""
    nats_subject: str = "tenantry.violations"
    """The subject to consume. A stream must hold it."""
    nats_credentials: Path | None = None
    """A .creds file to sign in with."""
    nats_ca: Path | None = None
    """The CA of the servers, if not one of the system's."""

    def subject(self) -> "Subject":
        """Check the flags, and return the subject to consume with the settings to connect to it."""
        if find_spec("nats") is None:
            raise TenantryError('--nats-url needs an extra: pip install ".[nats]"')
        from governance.intake.jetstream import Subject

        if not all(url.startswith(("nats://", "tls://")) for url in self.nats_url.split(",")):
            raise UsageError("--nats-url: must be nats://HOST:PORT or tls://HOST:PORT")
        for path in filter(None, (self.nats_credentials, self.nats_ca)):
            path.stat()  # Fail at once if the file is missing.
        return Subject(self.nats_subject, self.nats_url, self.nats_credentials, self.nats_ca)
