"""The hub's read-only Namespaces. They are not stored: each is derived from a Tenant.

A tenant's objects on the hub live in a namespace that has the tenant's name. Serving this kind lets
kubectl and other clients find those namespaces.
"""

from typing import Literal, Self

from federation.model.base import Model
from federation.model.resource import Column, Kind, Resource

GLOBAL_NAMESPACE = "default"
"""Holds the Events of objects that belong to no tenant."""


class NamespaceStatus(Model):
    phase: Literal["Active", "Terminating"]


class Namespace(Resource):
    """On the hub, a namespace is a tenant. It comes and goes with its Tenant."""

    kind = Kind(
        "Namespace",
        "namespaces",
        group="",
        version="v1",
        read_only=True,
        short_names=("ns",),
        columns=(Column("Status", lambda namespace: namespace.status.phase),),
    )

    status: NamespaceStatus

    @classmethod
    def of(cls, owner: Resource) -> Self:
        return cls(
            metadata=owner.metadata.but(annotations={}, finalizers=[], managed_fields=[]),
            status=NamespaceStatus(phase="Terminating" if owner.terminating else "Active"),
        )
