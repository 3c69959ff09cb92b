"""The flags `--kubeconfig` and `--context`, by which every client command finds the hub."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

if TYPE_CHECKING:
    from sync.kube.client import Client


@Parameter(name="*", group="Hub")
@dataclass(frozen=True, kw_only=True)
class HubAccess:
    kubeconfig: Path | None = None
    """The hub's kubeconfig. By default, the one that kubectl would use."""
    context: str | None = None
    """The context to use in it."""

    @asynccontextmanager
    async def client(self) -> AsyncIterator["Client"]:
        from sync.kube.client import Client
        from sync.kube.kubeconfig import read_kubeconfig
        from sync.lifecycle.joining import identify_hub

        async with Client(await read_kubeconfig(self.kubeconfig, self.context)) as client:
            await identify_hub(client)
            yield client


AS_KUBECTL = HubAccess()
"""The default: find the hub's kubeconfig as kubectl would."""
