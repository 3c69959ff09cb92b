"""What the processes that run beside a member share: reaching it, and stopping."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from yarl import URL

from federation.errors import TenantryError
from sync.client import Connection, bearer
from sync.kubeconfig import read_kubeconfig


async def member_connection(kubeconfig: Path | None, account: Path) -> Callable[[], Connection]:
    """From a kubeconfig, or else as the account of the pod that this runs in."""
    if kubeconfig is None:
        return partial(_of_this_pod, account)
    fixed = await read_kubeconfig(kubeconfig)
    return lambda: fixed


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _of_this_pod(directory: Path) -> Connection:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{it}") for it in ("HOST", "PORT"))
    if not (host and port):
        raise TenantryError("this is not a pod; give --member-kubeconfig")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    token = (directory / "token").read_text().strip()
    return Connection(server, (directory / "ca.crt").read_text(), headers=bearer(token))
