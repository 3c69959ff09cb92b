"""The addresses at which a member's API server can call Tenantry's webhook. No I/O.

This is the admission webhook that holds a request while the tenant's quota is raised for it. The
member worker puts one of these addresses into the webhook's configuration. An API server sends no
credential to a webhook, so the path carries the cluster's name and a secret token.
"""

import base64
from dataclasses import dataclass
from typing import Literal

from federation.model.base import Document

PATH_PREFIX = "/webhooks"


@dataclass(frozen=True)
class WebhookServer:
    """A process that serves the webhook: the hub, or the cluster's agent."""

    name: Literal["Agent", "Hub"]
    address: Document
    """A webhook's `clientConfig`, without a path."""

    @classmethod
    def hub(cls, url: str, ca: str | None) -> "WebhookServer":
        bundle = {"caBundle": base64.b64encode(ca.encode()).decode()} if ca else {}
        return cls("Hub", {"url": url.rstrip("/")} | bundle)

    def client_config(self, cluster: str, token: str, hook: str) -> Document:
        path = f"{PATH_PREFIX}/{cluster}/{token}/{hook}"
        if "url" in self.address:
            return self.address | {"url": self.address["url"] + path}
        return self.address | {"service": self.address["service"] | {"path": path}}


def token_in(client_config: Document) -> str:
    """The token in a webhook's path, by which the server knows which cluster is calling."""
    path: str = client_config.get("url") or client_config["service"].get("path", "")
    return path.rpartition("/")[0].rpartition("/")[2]
