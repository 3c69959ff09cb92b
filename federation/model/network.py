"""The peers and ports of network rules, from which Tenantry generates NetworkPolicies."""

import ipaddress
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from federation.errors import quoted
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.names import DnsLabel
from federation.model.selectors import LabelSelector


def _cidr(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f'{quoted(text)} is not a CIDR, such as "203.0.113.0/24"') from None
    if "/" not in text or ipaddress.ip_interface(text).ip != network.network_address:
        raise ValueError(f'{quoted(text)} is not a network address; did you mean "{network}"?')
    return str(network)


Cidr = Annotated[str, AfterValidator(_cidr)]
PortNumber = Annotated[int, Field(ge=1, le=65535)]


class Port(Model):
    """A port, or a range of ports."""

    port: PortNumber
    """The port, or the first of the range."""
    end_port: PortNumber | None = None
    """The last port of the range."""
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None
    """TCP if omitted."""

    @model_validator(mode="after")
    def _range_ascends(self) -> Self:
        if self.end_port is not None and self.end_port < self.port:
            raise FieldError("endPort", message=f"{self.end_port} is below port {self.port}")
        return self


class Peer(Model):
    """Pods in a namespace, or a range of addresses."""

    places: ClassVar[tuple[str, ...]] = ("namespace", "cidr")
    """The fields that say where the peer is. Exactly one must be set."""

    namespace: DnsLabel | None = None
    """A namespace of the same cluster."""
    cidr: Cidr | None = None
    """A range of addresses."""
    pod_selector: LabelSelector | None = None
    """Only these pods. Not with cidr."""
    ports: OmitEmpty[list[Port]] = []
    """Only these ports. All if omitted."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if sum(getattr(self, place) is not None for place in self.places) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.places)}")
        if self.cidr and self.pod_selector:
            raise FieldError("podSelector", message="cannot be combined with cidr")
        return self
