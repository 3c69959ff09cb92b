"""A blocking client, for scripts and tests that read best as a sequence of steps."""

import base64
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import orjson
import urllib3
import yaml

from federation.model.base import Document
from sync.kube.client import Connection, bearer
from sync.kube.errors import StatusError, Unreachable
from sync.kube.kubeconfig import write_kubeconfig


@dataclass(frozen=True)
class Api:
    """The API of a hub or a member cluster. By default it is used as the administrator."""

    server: str
    ca: str
    token: str
    certificate: Path | None = None
    """A client certificate and its key, to act as somebody else."""

    @classmethod
    def from_kubeconfig(cls, path: Path) -> Self:
        """Read a kubeconfig that Tenantry wrote."""
        config = yaml.safe_load(path.read_bytes())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        ca = base64.b64decode(cluster["certificate-authority-data"]).decode()
        return cls(cluster["server"], ca, user["token"])

    @property
    def connection(self) -> Connection:
        return Connection(self.server, self.ca, headers=bearer(self.token))

    def write_kubeconfig(self, path: Path, name: str) -> Path:
        write_kubeconfig(path, name, self.connection, self.token)
        return path

    def send(
        self, method: str, path: str, body: bytes | None = None, **headers: str
    ) -> urllib3.BaseHTTPResponse:
        """Send a request as it is. `Content_Type=...` stands for the header Content-Type."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            return self._pool.request(
                method, self.server + path, body=body, headers=dict(bearer(self.token)) | named
            )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"cannot reach {self.server}: {error}") from error

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> Document:
        encoded = None if body is None else orjson.dumps(body)
        response = self.send(method, path, encoded, Content_Type=content_type)
        if response.status >= 300:
            raise StatusError.from_response(response.status, response.data)
        answer: Document = orjson.loads(response.data)
        return answer

    def get(self, path: str) -> Document:
        return self.request("GET", path)

    def find(self, path: str) -> Document | None:
        try:
            return self.get(path)
        except StatusError as error:
            if error.code != 404:
                raise
            return None

    def create(self, collection: str, document: Document) -> Document:
        return self.request("POST", collection, document)

    def merge(self, path: str, patch: Document) -> Document:
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, path: str) -> Document:
        return self.request("DELETE", path)

    def is_ready(self, query: str = "") -> bool:
        try:
            return self.send("GET", f"/readyz{query}").status == 200
        except Unreachable:
            return False

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        tls = ssl.create_default_context(cadata=self.ca)
        if self.certificate:
            tls.load_cert_chain(self.certificate)
        return urllib3.PoolManager(ssl_context=tls, retries=False, timeout=30, maxsize=8)
