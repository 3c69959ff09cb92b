"""The flags that say where a hub's state is, for `tenantry serve` and `tenantry restore`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from federation.errors import UsageError

if TYPE_CHECKING:
    from federation.store.endpoint import EtcdTls


@Parameter(name="*", group="Storage")
@dataclass(frozen=True, kw_only=True)
class StorageFlags:
    data_dir: Path
    """Holds the keys, admin.kubeconfig, and the hub's own etcd. Made on first start."""
    keys_dir: Path | None = None
    """Where the keys are, if not in the data directory. It may be read-only."""
    etcd: str | None = None
    """The URLs of an external etcd, separated by commas. Without it the hub runs its own."""
    etcd_ca: Path | None = None
    """The CA of that etcd, in PEM."""
    etcd_cert: Path | None = None
    """A client certificate for it, in PEM."""
    etcd_key: Path | None = None
    """That certificate's key, in PEM."""

    @property
    def keys(self) -> Path:
        return (self.keys_dir or self.data_dir / "keys").absolute()

    def urls(self) -> list[str]:
        urls = [url.strip() for url in (self.etcd or "").split(",") if url.strip()]
        if self.etcd is not None and not urls:
            raise UsageError("--etcd: give at least one URL")
        return urls

    def tls(self) -> "EtcdTls":
        from federation.store.endpoint import EtcdTls

        files = (self.etcd_ca, self.etcd_cert, self.etcd_key)
        if any(files) and not self.urls():
            raise UsageError("--etcd-ca, --etcd-cert and --etcd-key need --etcd")
        if bool(self.etcd_cert) != bool(self.etcd_key):
            raise UsageError("--etcd-cert and --etcd-key go together")
        return EtcdTls(*(file.read_bytes() if file else None for file in files))
