"""Gatekeeper's Config and SyncSet, which say what Rego finds in data.inventory.

The inventory is a copy of some of a member cluster's objects, which a Rego rule can look up. The
hub serves both kinds, and they apply to every cluster. The Config can also exclude namespaces from
admission, the audit or the inventory.
"""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field

from admission.kinds.constraint import Glob
from admission.kinds.plan import KindName
from federation.errors import Cause
from federation.model.base import Model, OmitEmpty
from federation.model.resource import Kind, Resource, Views

CONFIG_KEY = ("config", "gatekeeper-system")
"""The name and namespace of the one Config, as Gatekeeper requires them."""


class Sync(Model):
    sync_only: OmitEmpty[list[KindName]] = []


class Exclusion(Model):
    excluded_namespaces: Annotated[list[Glob], Field(min_length=1)]
    processes: Annotated[
        list[Literal["*", "webhook", "audit", "sync", "mutation-webhook"]], Field(min_length=1)
    ]


class ConfigSpec(Model):
    sync: Sync = Sync()
    match: OmitEmpty[list[Exclusion]] = []
    """Namespaces that every constraint leaves out."""

    def excluded(self, process: str) -> list[str]:
        """The namespaces that are left out of one process, such as the audit."""
        chosen = (entry for entry in self.match if {"*", process}.intersection(entry.processes))
        return [name for exclusion in chosen for name in exclusion.excluded_namespaces]


class Config(Resource):
    """Settings for all constraints."""

    kind = Kind("Config", "configs", group="config.gatekeeper.sh", namespaced=True)

    spec: ConfigSpec = ConfigSpec()

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if (self.name, self.metadata.namespace) != CONFIG_KEY:
            yield Cause("metadata", "must be {}, in the namespace {}".format(*CONFIG_KEY))


class SyncSetSpec(Model):
    gvks: list[KindName]


class SyncSet(Resource):
    """Kinds whose objects Rego is to find in data.inventory, beside those of the Config."""

    kind = Kind("SyncSet", "syncsets", group="syncset.gatekeeper.sh")

    spec: SyncSetSpec
