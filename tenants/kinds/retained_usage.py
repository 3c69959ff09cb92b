"""The RetainedUsage kind: what runs in namespaces that no tenant has any longer.

A namespace is retained when its tenant is deleted but the namespace is not, so its pods keep
running. Each member cluster's worker reports their use to the hub, which goes on charging for it.
"""

from federation.model.base import Model, OmitEmpty
from federation.model.quantity import Amounts
from federation.model.resource import Column, Kind, Resource


class RetainedNamespaceUsage(Model):
    """One namespace that a tenant has left behind."""

    name: str
    tenant: str
    tenant_uid: OmitEmpty[str] = ""
    metered: Amounts
    """The sum of what its pods, claims and other priced objects request."""


class RetainedUsageStatus(Model):
    """The namespaces that tenants have left behind, and in which something is still in use."""

    namespaces: list[RetainedNamespaceUsage] = []


class RetainedUsage(Resource):
    """What deleted tenants still use on the cluster that it is named after. It is still charged."""

    kind = Kind(
        "RetainedUsage",
        "retainedusages",
        read_only=True,
        columns=(Column("Namespaces", lambda usage: len(usage.status.namespaces)),),
    )

    status: RetainedUsageStatus
