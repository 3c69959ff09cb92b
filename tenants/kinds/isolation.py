"""A Tenant's `spec.isolation`: what its pods, claims and services may do in a member cluster."""

from typing import Annotated, Literal

from pydantic import Field

from federation.model.base import Model, OmitEmpty
from federation.model.names import DnsSubdomain, Labels, Registry

AccessMode = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"]


class NodePoolChoice(Model):
    """The nodes that the tenant's pods must run on."""

    labels: Annotated[Labels, Field(min_length=1, max_length=8)]
    """Each pod must have these in its nodeSelector."""
    dedicated: OmitEmpty[bool] = False
    """No other tenant may select these nodes or tolerate their taint, which an admin must set."""


class Isolation(Model):
    """What the tenant's pods, claims and services may do. An empty list allows nothing."""

    pod_security: Literal["privileged", "baseline", "restricted"] | None = None
    """The Pod Security level. baseline if omitted."""
    node_pool: NodePoolChoice | None = None
    """The nodes that pods must run on. Any that is not dedicated, if omitted."""
    registries: list[Registry] | None = None
    """Where images may come from, beside the cluster's own registries. Anywhere if omitted."""
    always_pull_images: bool | None = None
    """Require imagePullPolicy: Always, so that no pod uses an image cached for another tenant."""
    storage_classes: list[DnsSubdomain] | None = None
    """The classes that claims may use, also by default. Any that has a provisioner if omitted."""
    volume_attributes_classes: list[DnsSubdomain] | None = None
    """What claims may name as their volumeAttributesClassName. None if omitted."""
    csi_drivers: list[DnsSubdomain] | None = None
    """The drivers of pods' inline CSI volumes, beside the cluster's own list. None if omitted."""
    access_modes: list[AccessMode] | None = None
    """The modes that claims may ask for. Any if omitted."""
    runtime_classes: list[DnsSubdomain] | None = None
    """Each pod must name one of these. With an empty list, none. Any if omitted."""
    priority_classes: list[DnsSubdomain] | None = None
    """The classes that pods may name. Any but the system's if omitted."""
    node_ports: bool | None = None
    """Allow Services of type NodePort."""
    external_ips: Annotated[bool | None, Field(alias="externalIPs")] = None
    """Allow Services with externalIPs."""
    long_lived_tokens: bool | None = None
    """Allow service account tokens that last longer than a day. They outlive a member's removal."""
