"""The routes, and the discovery and OpenAPI documents, of the kinds that the hub serves.

Some kinds come and go at run time, as custom resources do. The server then builds a new catalog.
"""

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
        self._builders: dict[str, Callable[[], Document]] = {}
        self._encoded: dict[str, bytes] = {}
        index = {}
        for api_version, served in discovery.by_api_version(models).items():
            root = discovery.root_path(api_version)
            index[root.removeprefix("/")] = {"serverRelativeURL": f"/openapi/v3{root}"}
            self._builders[f"/openapi/v3{root}"] = partial(openapi_document, served)
        documents: dict[str, Document] = discovery.discovery_documents(models) | {
            "/identity": {"hub": hub_id},
            "/openapi/v3": {"paths": index},
            "/version": discovery.version_document(),
        }
        self._builders |= {path: document.copy for path, document in documents.items()}

    def document(self, path: str) -> bytes | None:
        """The JSON at this path, or None if there is none. It is built on first use."""
        path = path.removesuffix("/")
        if path in self._builders and path not in self._encoded:
            self._encoded[path] = orjson.dumps(self._builders[path]())
        return self._encoded.get(path)
