"""Builds the hub's discovery documents (/api, /apis, /version), which list the served kinds."""

import platform
import sys
from collections.abc import Sequence
from importlib.metadata import version

from federation.model.base import Document
from federation.model.resource import Resource, api_path

_KUBERNETES_VERSION = ("1", "34")
"""The release whose API conventions the hub follows. kubectl compares its own version with it."""


def verbs(model: type[Resource], subresource: str = "") -> tuple[str, ...]:
    """The verbs that the hub serves for a kind or for its subresource, whoever asks."""
    if model.kind.read_only:
        return () if subresource else ("get", "list", "watch")
    if subresource:
        has_status = subresource == "status" and "status" in model.model_fields
        return ("get", "patch", "update") if has_status else ()
    return ("create", "delete", "get", "list", "patch", "update", "watch")


def by_api_version(models: Sequence[type[Resource]]) -> dict[str, list[type[Resource]]]:
    """Group kinds by API version. A kind with several versions gets a subclass for each."""
    grouped: dict[str, list[type[Resource]]] = {}
    for model in models:
        stored, *others = model.kind.in_each_version
        grouped.setdefault(stored.api_version, []).append(model)
        for kind in others:
            members = {"kind": kind, "__doc__": model.__doc__, "__module__": __name__}
            grouped.setdefault(kind.api_version, []).append(type(model.__name__, (model,), members))
    return grouped


def root_path(api_version: str) -> str:
    return api_path(api_version, "").removesuffix("/")


def version_document() -> Document:
    major, minor = _KUBERNETES_VERSION
    return {
        "major": major,
        "minor": minor,
        "gitVersion": f"v{major}.{minor}.0+tenantry-{version('tenantry')}",
        "platform": f"{sys.platform}/{platform.machine()}",
    }


def discovery_documents(models: Sequence[type[Resource]]) -> dict[str, Document]:
    """All discovery documents, keyed by URL path."""
    documents: dict[str, Document] = {"/api": {"kind": "APIVersions", "versions": ["v1"]}}
    groups: dict[str, Document] = {}
    for api_version, served in by_api_version(models).items():
        documents[root_path(api_version)] = {
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": api_version,
            "resources": [entry for model in served for entry in _resources(model)],
        }
        if name := served[0].kind.group:
            listed = {"groupVersion": api_version, "version": served[0].kind.version}
            first = {"name": name, "preferredVersion": listed, "versions": []}
            groups.setdefault(name, first)["versions"].append(listed)
    for name, group in groups.items():
        documents[f"/apis/{name}"] = {"apiVersion": "v1", "kind": "APIGroup", **group}
    documents["/apis"] = {"apiVersion": "v1", "kind": "APIGroupList", "groups": [*groups.values()]}
    return documents


def _resources(model: type[Resource]) -> list[Document]:
    kind = model.kind
    shared = {"kind": kind.name, "namespaced": kind.namespaced}
    main = {
        "name": kind.plural,
        "singularName": kind.name.lower(),
        "shortNames": kind.short_names,
        "categories": [kind.category, kind.category.removesuffix("s")] if kind.category else [],
        "verbs": verbs(model),
    }
    status = {"name": f"{kind.plural}/status", "singularName": "", "verbs": verbs(model, "status")}
    return [shared | entry for entry in (main, status) if entry["verbs"]]
