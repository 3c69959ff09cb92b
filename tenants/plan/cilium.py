"""A tenant's network rules as a CiliumClusterwideNetworkPolicy, for members with Cilium. No I/O.

Where a member serves that kind, its worker applies one such policy for each tenant, beside the
NetworkPolicy in each namespace. Both are rendered from the same `Rules`.
"""

from federation.model.base import Document
from federation.model.network import Peer
from tenants.kinds.spec import TenantPeer
from tenants.plan.network import Rules, policy_ports, tenant_selector

_NAMESPACE = "k8s:io.kubernetes.pod.namespace"
_NAMESPACE_LABELS = "k8s:io.cilium.k8s.namespace.labels."


def cilium_spec(tenant: str, rules: Rules) -> Document:
    # Cilium matches no CIDR against the cluster's own nodes, where an API server often runs.
    api_server = [{"toEntities": ["kube-apiserver"]}] if rules.opens_api_server else []
    return {
        "endpointSelector": _prefixed(_NAMESPACE_LABELS, tenant_selector(tenant)),
        "ingress": [_rule("from", peer) for peer in rules.ingress],
        "egress": [_rule("to", peer) for peer in rules.egress] + api_server,
    }


def _rule(direction: str, peer: Peer) -> Document:
    rule: Document = {f"{direction}CIDR": [peer.cidr]}
    if peer.cidr is None:
        rule = {f"{direction}Endpoints": [_endpoints(peer)]}
    ports = [port | {"port": str(port["port"])} for port in policy_ports(peer)]
    return rule | ({"toPorts": [{"ports": ports}]} if ports else {})


def _endpoints(peer: Peer) -> Document:
    if isinstance(peer, TenantPeer) and peer.tenant:
        namespaces = _prefixed(_NAMESPACE_LABELS, tenant_selector(peer.tenant))
    else:
        namespaces = {"matchLabels": {_NAMESPACE: peer.namespace}, "matchExpressions": []}
    pods = _prefixed("k8s:", peer.pod_selector.document() if peer.pod_selector else {})
    expressions = pods["matchExpressions"] + namespaces["matchExpressions"]
    selector = {"matchLabels": pods["matchLabels"] | namespaces["matchLabels"]}
    return selector | ({"matchExpressions": expressions} if expressions else {})


def _prefixed(prefix: str, selector: Document) -> Document:
    labels, expressions = selector.get("matchLabels", {}), selector.get("matchExpressions", ())
    return {
        "matchLabels": {prefix + key: value for key, value in labels.items()},
        "matchExpressions": [term | {"key": prefix + term["key"]} for term in expressions],
    }
