"""Asks a member's discovery API which kinds it serves, for the audit and for Rego's inventory.

The audit lists existing objects to check them against policies. The inventory is the copy of
objects that a Rego rule can look up, which the webhook in the member's agent keeps current.
"""

import asyncio
from functools import partial

from admission.plan.evaluator import ServedKind
from federation.model.base import Document
from federation.model.resource import api_path
from sync.kube.client import Client
from sync.kube.errors import StatusError


async def discover(client: Client) -> dict[ServedKind, bool]:
    """Each resource and subresource, and whether it can be listed and watched.

    A group's preferred version comes before its others.
    """
    versions = ["v1"]
    for group in (await client.get("/apis"))["groups"]:
        offered = (group["preferredVersion"], *group["versions"])
        versions += [version["groupVersion"] for version in offered]
    found = await asyncio.gather(*map(partial(_served_in, client), dict.fromkeys(versions)))
    return {type_: is_listable for types in found for type_, is_listable in types.items()}


def listable(served: dict[ServedKind, bool]) -> list[ServedKind]:
    return [type_ for type_, is_listable in served.items() if is_listable]


def as_object(type_: ServedKind, item: Document) -> Document:
    """A list's item with its apiVersion and kind, and without its bulky managedFields."""
    item["metadata"].pop("managedFields", None)
    return item | {"apiVersion": type_.api_version, "kind": type_.kind}


async def _served_in(client: Client, api_version: str) -> dict[ServedKind, bool]:
    try:
        resources = (await client.get(api_path(api_version, "").removesuffix("/")))["resources"]
    except StatusError as error:
        if error.code in (404, 503):
            return {}  # An extension server that is down has no objects to offer.
        raise
    found = {}
    for resource in resources:
        plural, _, subresource = resource["name"].partition("/")
        kind, namespaced = resource["kind"], resource["namespaced"]
        type_ = ServedKind(api_version, kind, plural, namespaced, subresource)
        found[type_] = {"list", "watch"} <= {*(resource.get("verbs") or ())}
    return found
