"""How an agent reaches the API server of the member cluster that it runs in, or beside."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from yarl import URL

from federation.errors import TenantryError
from sync.kube.client import Connection, bearer
from sync.kube.kubeconfig import read_kubeconfig


async def member_connection(kubeconfig: Path | None, account: Path) -> Callable[[], Connection]:
    """A function that gives the connection, from a kubeconfig or else the pod's service account.

    It reads the service account's token anew on each call, since the kubelet rotates the file.
    """
    if kubeconfig is None:
        return partial(_service_account_connection, account)
    fixed = await read_kubeconfig(kubeconfig)
    return lambda: fixed


def _service_account_connection(directory: Path) -> Connection:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise TenantryError("this is not a pod; give --member-kubeconfig")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    token = (directory / "token").read_text().strip()
    return Connection(server, (directory / "ca.crt").read_text(), headers=bearer(token))
