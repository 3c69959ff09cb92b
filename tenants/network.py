"""The rules of a tenant's NetworkPolicy."""

from collections.abc import Iterable

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.network import Peer
from tenants.kinds.spec import Network, TenantPeer
from tenants.labels import TENANT


def policy_spec(tenant: str, network: Network, cluster: Cluster) -> Document:
    """Selecting every pod in both directions is the default deny. The rules open the rest."""
    platform, found = cluster.spec.platform, cluster.status.essentials
    dns, api_server = (found.dns, found.api_server) if found else ([], [])
    essentials = [
        *(dns if platform.dns is None else platform.dns),
        *(api_server if platform.api_server is None else platform.api_server),
    ]
    itself = TenantPeer(tenant=tenant)
    return {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": _rules("from", [itself, *(network.ingress or ())]),
        "egress": _rules("to", [itself, *essentials, *(network.egress or ())]),
    }


def _rules(direction: str, peers: Iterable[Peer]) -> list[Document]:
    rules = []
    for peer in peers:
        ports = [{"protocol": "TCP"} | port.document() for port in peer.ports]
        rules.append({direction: [_place(peer)]} | ({"ports": ports} if ports else {}))
    return rules


def _place(peer: Peer) -> Document:
    if peer.cidr:
        return {"ipBlock": {"cidr": peer.cidr}}
    if isinstance(peer, TenantPeer) and peer.tenant:
        labels = {TENANT: peer.tenant}
    else:
        labels = {"kubernetes.io/metadata.name": str(peer.namespace)}
    pods = {"podSelector": peer.pod_selector.document()} if peer.pod_selector else {}
    return {"namespaceSelector": {"matchLabels": labels}, **pods}
