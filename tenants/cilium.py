"""A tenant's network rules as a CiliumClusterwideNetworkPolicy."""

from federation.model.base import Document
from federation.model.network import Peer
from federation.model.selectors import LabelSelector
from tenants.kinds.spec import TenantPeer
from tenants.labels import TENANT
from tenants.network import Rules

_NAMESPACE = "k8s:io.kubernetes.pod.namespace"
_TENANT = f"k8s:io.cilium.k8s.namespace.labels.{TENANT}"


def cilium_spec(tenant: str, rules: Rules) -> Document:
    # Cilium matches no CIDR against the cluster's own nodes, where an API server often runs.
    api_server = [{"toEntities": ["kube-apiserver"]}] if rules.opens_api_server else []
    return {
        "endpointSelector": {"matchLabels": {_TENANT: tenant}},
        "ingress": [_rule("from", peer) for peer in rules.ingress],
        "egress": [_rule("to", peer) for peer in rules.egress] + api_server,
    }


def _rule(direction: str, peer: Peer) -> Document:
    rule: Document = {f"{direction}CIDR": [peer.cidr]}
    if peer.cidr is None:
        rule = {f"{direction}Endpoints": [_endpoints(peer)]}
    ports = [
        {"protocol": "TCP"} | each.document() | {"port": str(each.port)} for each in peer.ports
    ]
    return rule | ({"toPorts": [{"ports": ports}]} if ports else {})


def _endpoints(peer: Peer) -> Document:
    tenant = peer.tenant if isinstance(peer, TenantPeer) else None
    pods = peer.pod_selector or LabelSelector()
    labels: Document = {f"k8s:{key}": value for key, value in pods.match_labels.items()}
    place = {_TENANT: tenant} if tenant else {_NAMESPACE: peer.namespace}
    expressions = [each.document() | {"key": f"k8s:{each.key}"} for each in pods.match_expressions]
    return {"matchLabels": labels | place} | (
        {"matchExpressions": expressions} if expressions else {}
    )
