"""The kinds that are served at one moment: their routes, and the documents that describe them."""

from collections.abc import Callable, Sequence
from functools import partial

import orjson

from federation.api import discovery
from federation.api.openapi import openapi_document
from federation.api.routing import Routes
from federation.model.base import Document
from federation.model.resource import Resource


class Catalog:
    def __init__(self, models: Sequence[type[Resource]], hub_id: str) -> None:
        self.routes = Routes(models)
        self._makers: dict[str, Callable[[], Document]] = {}
        self._made: dict[str, bytes] = {}
        index = {}
        for api_version, served in discovery.by_api_version(models).items():
            root = discovery.root_path(api_version)
            index[root.removeprefix("/")] = {"serverRelativeURL": f"/openapi/v3{root}"}
            self._makers[f"/openapi/v3{root}"] = partial(openapi_document, served)
        documents: dict[str, Document] = discovery.discovery_documents(models) | {
            "/identity": {"hub": hub_id},
            "/openapi/v3": {"paths": index},
            "/version": discovery.version_document(),
        }
        self._makers |= {path: each.copy for path, each in documents.items()}

    def document(self, path: str) -> bytes | None:
        """Each is made on first use."""
        path = path.removesuffix("/")
        if path in self._makers and path not in self._made:
            self._made[path] = orjson.dumps(self._makers[path]())
        return self._made.get(path)
