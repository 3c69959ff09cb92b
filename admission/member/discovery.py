"""The kinds that a member serves."""

import asyncio

from admission.judge import Served
from admission.kinds.plan import KindName
from federation.model.base import Document
from federation.model.resource import api_path
from sync.client import Client, Refused


async def listable(client: Client) -> list[Served]:
    """Each group's preferred version comes before its others."""
    versions = ["v1"]
    for group in (await client.get("/apis"))["groups"]:
        versions += [it["groupVersion"] for it in (group["preferredVersion"], *group["versions"])]
    found = await asyncio.gather(*(_listable_in(client, each) for each in dict.fromkeys(versions)))
    return [each for types in found for each in types]


def is_among(type_: Served, kinds: list[KindName]) -> bool:
    return KindName(group=type_.group, version=type_.version, kind=type_.kind) in kinds


def as_an_object(type_: Served, item: Document) -> Document:
    """An item of a list as a whole object, without the bulk of its field owners."""
    item["metadata"].pop("managedFields", None)
    return item | {"apiVersion": type_.api_version, "kind": type_.kind}


async def _listable_in(client: Client, api_version: str) -> list[Served]:
    try:
        resources = (await client.get(api_path(api_version, "").removesuffix("/")))["resources"]
    except Refused as error:
        if error.code in (404, 503):
            return []  # An extension server that is down has no objects to offer.
        raise
    return [
        Served(api_version, each["kind"], each["name"], each["namespaced"])
        for each in resources
        if {"list", "watch"} <= {*(each.get("verbs") or ())}
    ]
