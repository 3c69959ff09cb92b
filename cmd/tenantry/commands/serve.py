"""`tenantry serve`: checks its flags, and starts one replica of the hub.

The hub is the control plane: an API server, controllers and a scheduler, with their state in etcd.
"""

from pathlib import Path
from typing import Annotated, get_args

from cyclopts import Parameter, validators

from federation.errors import UsageError, quoted
from tenantry.commands.flags import LogFormat, LogLevel
from tenantry.commands.nats import NatsFlags
from tenantry.commands.oidc import OidcFlags
from tenantry.commands.storage import StorageFlags
from tenantry.commands.values import duration


def serve(
    *,
    storage: StorageFlags,
    roles: str = "api,controllers,scheduler",
    listen: str = "127.0.0.1:7443",
    external_url: str | None = None,
    tls_name: list[str] | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_ca: Path | None = None,
    compact_every: str = "5m",
    oidc: OidcFlags | None = None,
    nats: NatsFlags | None = None,
    audit_max_age: str = "90d",
    audit_max_records: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20_000,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
) -> None:
    """Run the hub.

    Example: `tenantry serve --data-dir hub`, then `export KUBECONFIG=hub/admin.kubeconfig`.

    Parameters
    ----------
    roles
        What this replica does, separated by commas.
    listen
        The HOST:PORT of the API.
    external_url
        The URL by which clients reach the hub, for its certificate and admin.kubeconfig.
    tls_name
        Another name or address for the serving certificate. May be repeated.
    tls_cert
        A serving certificate to use instead of the hub's own. It is read again when it changes.
    tls_key
        That certificate's key.
    tls_ca
        Its CA, for admin.kubeconfig, if not one of the system's.
    compact_every
        How often etcd's history is compacted. 0 leaves that to somebody else.
    audit_max_age
        How long audit records are kept.
    audit_max_records
        How many are kept for each tenant. Admins' and GitOps' records do not count.
    """
    import uvloop
    from yarl import URL

    from federation.certificates import CertificateFiles
    from federation.replicas import Role
    from federation.runtime.logs import configure_logs
    from tenantry.server.hub import HubSettings, run_hub

    chosen = {role.strip() for role in roles.split(",")}
    if unknown := chosen - set(get_args(Role)):
        raise UsageError(f"--roles: {quoted(min(unknown))} is not {' or '.join(get_args(Role))}")
    if len(chosen) < len(get_args(Role)) and not storage.urls():
        raise UsageError("--roles: replicas that share the work need --etcd")
    if nats and "api" not in chosen:
        raise UsageError("--nats-url needs the role api")
    if bool(tls_cert) != bool(tls_key) or (tls_ca and not tls_cert) or (tls_cert and tls_name):
        raise UsageError("--tls-cert and --tls-key go together, with --tls-ca but no --tls-name")
    is_https = external_url and external_url.startswith("https://") and URL(external_url).host
    if external_url is not None and not is_https:
        raise UsageError(f"--external-url: {quoted(external_url)} is not an https URL")
    settings = HubSettings(
        data_dir=storage.data_dir.absolute(),
        keys_dir=storage.keys,
        roles=[role for role in get_args(Role) if role in chosen],
        listen=listen,
        external_url=external_url,
        certificate=CertificateFiles(tls_cert, tls_key) if tls_cert and tls_key else None,
        client_ca=tls_ca.read_text() if tls_ca else None,
        tls_names=tls_name or [],
        etcd_urls=storage.urls(),
        etcd_tls=storage.tls(),
        compact_every=duration("--compact-every", compact_every),
        oidc=oidc.settings() if oidc else None,
        nats=nats.subject() if nats else None,
        audit_max_age=duration("--audit-max-age", audit_max_age),
        audit_max_records=audit_max_records,
    )
    configure_logs(log_level, log_format)
    uvloop.run(run_hub(settings))
