"""`tenantry serve`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from federation.errors import TenantryError
from tenantry.commands.oidc import OidcFlags
from tenantry.commands.values import duration


def serve(
    *,
    data_dir: Path,
    listen: str = "127.0.0.1:7443",
    tls_name: list[str] | None = None,
    etcd: str | None = None,
    etcd_ca: Path | None = None,
    etcd_cert: Path | None = None,
    etcd_key: Path | None = None,
    compact_every: str = "5m",
    oidc: OidcFlags | None = None,
    audit_max_age: str = "90d",
    audit_max_records: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20_000,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
    log_format: Literal["auto", "json", "text"] = "auto",
) -> None:
    """Run the hub.

    Example: `tenantry serve --data-dir hub`, then `export KUBECONFIG=hub/admin.kubeconfig`.

    Parameters
    ----------
    data_dir
        Holds the keys, admin.kubeconfig, and the hub's own etcd. Made on first start.
    listen
        The HOST:PORT of the API.
    tls_name
        Another name or address for the serving certificate. May be repeated.
    etcd
        The URLs of an external etcd, separated by commas. Without it the hub runs its own.
    etcd_ca
        The CA of that etcd, in PEM.
    etcd_cert
        A client certificate for it, in PEM.
    etcd_key
        That certificate's key, in PEM.
    compact_every
        How often etcd's history is compacted. 0 leaves that to somebody else.
    audit_max_age
        How long audit records are kept.
    audit_max_records
        How many are kept at most.
    log_level
        The least severe messages to log.
    log_format
        auto is text on a terminal, and JSON elsewhere.
    """
    import uvloop

    from federation.runtime.logs import configure_logs
    from federation.store.etcd import EtcdTls
    from tenantry.hub import HubSettings, run_hub

    tls_files = (etcd_ca, etcd_cert, etcd_key)
    urls = [url.strip() for url in (etcd or "").split(",") if url.strip()]
    if etcd is not None and not urls:
        raise TenantryError("--etcd: give at least one URL")
    if any(tls_files) and not urls:
        raise TenantryError("--etcd-ca, --etcd-cert and --etcd-key need --etcd")
    if bool(etcd_cert) != bool(etcd_key):
        raise TenantryError("--etcd-cert and --etcd-key go together")
    settings = HubSettings(
        data_dir=data_dir.absolute(),
        listen=listen,
        tls_names=tls_name or [],
        etcd_urls=urls,
        etcd_tls=EtcdTls(*(file.read_bytes() if file else None for file in tls_files)),
        compact_every=duration("--compact-every", compact_every),
        oidc=oidc.settings() if oidc else None,
        audit_max_age=duration("--audit-max-age", audit_max_age),
        audit_max_records=audit_max_records,
    )
    configure_logs(log_level, log_format)
    uvloop.run(run_hub(settings))
