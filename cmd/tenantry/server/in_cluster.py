"""How a process that runs beside a member reaches it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from yarl import URL

from federation.errors import TenantryError
from sync.kube.client import Connection, bearer
from sync.kube.kubeconfig import read_kubeconfig


async def member_connection(kubeconfig: Path | None, account: Path) -> Callable[[], Connection]:
    """From a kubeconfig, or else as the account of the pod that this runs in."""
    if kubeconfig is None:
        return partial(_of_this_pod, account)
    fixed = await read_kubeconfig(kubeconfig)
    return lambda: fixed


def _of_this_pod(directory: Path) -> Connection:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{it}") for it in ("HOST", "PORT"))
    if not (host and port):
        raise TenantryError("this is not a pod; give --member-kubeconfig")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    token = (directory / "token").read_text().strip()
    return Connection(server, (directory / "ca.crt").read_text(), headers=bearer(token))
