"""Summing up a member's nodes, classes and services for the status of its Cluster. No I/O.

The member worker calls these functions with what its informers hold. A `Peer` is a set of pods or
addresses with ports. Tenants' NetworkPolicies use the peers of DNS and of the API server to allow
traffic to them.
"""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Any

from yarl import URL

from federation.kinds.cluster import NodePool
from federation.model.base import Document
from federation.model.network import Peer, Port
from federation.model.paths import lookup
from federation.model.quantity import Amounts, parse_amounts, total
from federation.model.selectors import LabelSelector
from sync.kube.objects import labels_of, name_of

_POOL_LABELS = (
    "pool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
)
_DEFAULT_CLASS = ("metadata", "annotations", "storageclass.kubernetes.io/is-default-class")
_DNS_PORT = 53
_DNS_PORTS = [Port(port=_DNS_PORT, protocol="UDP"), Port(port=_DNS_PORT, protocol="TCP")]
_NODE_LOCAL_DNS = "169.254.20.10"


def trimmed_node(node: Document) -> Document:
    """Keep only what we read of a node. The rest is large, and changes all the time."""
    status, metadata = node.get("status", {}), node["metadata"]
    conditions = {entry["type"]: entry["status"] for entry in status.get("conditions", ())}
    return {
        "metadata": {key: metadata.get(key) for key in ("name", "labels", "resourceVersion")},
        "ready": conditions.get("Ready") == "True",
        "cordoned": bool(lookup(node, ("spec", "unschedulable"))),
        "taints": {_taint(taint) for taint in lookup(node, ("spec", "taints")) or ()},
        "capacity": parse_amounts(status.get("capacity")),
        "allocatable": parse_amounts(status.get("allocatable")),
    }


def node_status_fields(nodes: Sequence[Document], pool_label: str | None) -> dict[str, Any]:
    pools: dict[str, list[Document]] = {}
    for node in nodes:
        labels = labels_of(node)
        names = (labels.get(key) for key in ([pool_label] if pool_label else _POOL_LABELS))
        pools.setdefault(next(filter(None, names), "default"), []).append(node)
    return {
        "nodes": len(nodes),
        "capacity": total(node["capacity"] for node in nodes),
        "allocatable": _allocatable(nodes),
        "node_pools": [_pool(name, pools[name]) for name in sorted(pools)],
    }


def default_storage_class(classes: Iterable[Document]) -> str | None:
    """Of several defaults, Kubernetes uses the newest."""
    defaults = [document for document in classes if lookup(document, _DEFAULT_CLASS) == "true"]
    newest = max(defaults, key=lambda found: found["metadata"]["creationTimestamp"], default=None)
    return name_of(newest) if newest else None


def dns_peers(services: Iterable[Document]) -> list[Peer]:
    """The pods and addresses behind kube-system's DNS services, and NodeLocal DNSCache.

    Which of them a network plugin matches depends on whether it sees a packet before or after the
    service's address is translated, so all are opened.
    """
    peers: list[Peer] = []
    addresses = [_NODE_LOCAL_DNS]
    for service in sorted(services, key=name_of):
        spec = service["spec"]
        served = [port for port in spec.get("ports", ()) if port["port"] == _DNS_PORT]
        if served:
            addresses.extend(spec.get("clusterIPs", ()))
        if served and spec.get("selector"):
            peers.append(_dns_pods(spec["selector"], [_target_port(port) for port in served]))
    usual = [_dns_pods({"k8s-app": "kube-dns"}, _DNS_PORTS)]
    return (peers or usual) + _address_peers(addresses, _DNS_PORTS)


def api_server_peers(service: Document | None, slices: Sequence[Document], url: str) -> list[Peer]:
    """The `kubernetes` service and what is behind it. Failing that, the address that we use."""
    peers: list[Peer] = []
    if service:
        ports = [Port(port=port["port"]) for port in service["spec"]["ports"]]
        peers += _address_peers(service["spec"].get("clusterIPs", ()), ports)
    behind: list[Peer] = []
    for slice_ in sorted(slices, key=name_of):
        endpoints = slice_.get("endpoints") or ()
        addresses = [ip for endpoint in endpoints for ip in endpoint["addresses"]]
        ports = [Port(port=port["port"]) for port in slice_.get("ports") or () if "port" in port]
        behind += _address_peers(addresses, ports)
    server = URL(url)
    return peers + (behind or _address_peers([server.host or ""], [Port(port=server.port or 443)]))


def _pool(name: str, nodes: Sequence[Document]) -> NodePool:
    return NodePool(
        name=name,
        nodes=len(nodes),
        ready_nodes=sum(node["ready"] for node in nodes),
        allocatable=_allocatable(nodes),
        taints=sorted(set.intersection(*(node["taints"] for node in nodes))),
    )


def _allocatable(nodes: Sequence[Document]) -> Amounts:
    return total(node["allocatable"] for node in nodes if node["ready"] and not node["cordoned"])


def _taint(taint: Document) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _dns_pods(labels: dict[str, str], ports: list[Port]) -> Peer:
    selector = LabelSelector(match_labels=labels)
    return Peer(namespace="kube-system", pod_selector=selector, ports=ports)


def _target_port(port: Document) -> Port:
    """The port on the pod. If `targetPort` is a name, the service's port number is assumed."""
    number = port["targetPort"] if isinstance(port["targetPort"], int) else port["port"]
    return Port(port=number, protocol=port["protocol"])


def _address_peers(addresses: Iterable[str], ports: list[Port]) -> list[Peer]:
    networks = filter(None, map(_as_network, sorted(set(addresses))))
    return [Peer(cidr=network, ports=ports) for network in networks]


def _as_network(address: str) -> str | None:
    """None for a host name, or for the "None" of a headless service."""
    try:
        return str(ipaddress.ip_network(address))
    except ValueError:
        return None
