"""The rules of the NetworkPolicy in each of a tenant's namespaces. No I/O.

Traffic is denied, except with the tenant's own namespaces, DNS, the API server, and the peers that
the Cluster or the Tenant lists. With `crossCluster`, the other clusters' gateways are peers too.

A member's worker uses this to render the policy, and to patch it in namespaces that a tenant has
left behind.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.network import Peer
from federation.model.paths import lookup
from tenants.kinds.spec import Network, TenantPeer
from tenants.labels import BOUNDARY, LEFT_BEHIND, TENANT


@dataclass(frozen=True)
class Rules:
    ingress: list[Peer]
    egress: list[Peer]
    opens_api_server: bool


def network_rules(
    tenant: str, network: Network, cluster: Cluster, gateways: Mapping[str, list[str]]
) -> Rules:
    platform, found = cluster.spec.platform, cluster.status.essentials
    dns, api_server = (found.dns, found.api_server) if found else ([], [])
    dns = dns if platform.dns is None else platform.dns
    api_server = api_server if platform.api_server is None else platform.api_server
    both_ways: list[Peer] = [TenantPeer(tenant=tenant)]
    if network.cross_cluster:
        others = (cidrs for name, cidrs in gateways.items() if name != cluster.name)
        both_ways += [Peer(cidr=cidr) for cidr in sorted(set().union(*others))]
    return Rules(
        ingress=[*both_ways, *platform.ingress, *(network.ingress or ())],
        egress=[*both_ways, *dns, *api_server, *platform.egress, *(network.egress or ())],
        opens_api_server=platform.api_server != [],
    )


def policy_spec(rules: Rules) -> Document:
    """Selecting every pod in both directions is the default deny. The rules open the rest."""
    return {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [_rule("from", peer) for peer in rules.ingress],
        "egress": [_rule("to", peer) for peer in rules.egress],
    }


def tenant_selector(tenant: str) -> Document:
    """The tenant's namespaces, but none that merely has its label or that a deleted tenant left.

    The BOUNDARY label marks what Tenantry wrote. Every release has set it, so an upgrade from a
    selector of only the tenant's label interrupts no traffic.
    """
    return {
        "matchLabels": {TENANT: tenant, BOUNDARY: "true"},
        "matchExpressions": [{"key": LEFT_BEHIND, "operator": "DoesNotExist"}],
    }


def left_behind_selector(tenant: str, uid: str) -> Document:
    """The namespaces that the deleted tenant with this UID left behind."""
    return {"matchLabels": {TENANT: tenant, LEFT_BEHIND: uid}}


def selected_tenant(peer: Document) -> str | None:
    """The tenant that a peer of a NetworkPolicy selects by its label."""
    tenant: str | None = lookup(peer, ("namespaceSelector", "matchLabels", TENANT))
    return tenant


def with_own_peers(spec: Document, tenant: str, own: Sequence[Document]) -> Document:
    """Rewrite a policy so that it selects its own tenant's namespaces by the selectors `own`."""

    def rewritten(peers: list[Document]) -> list[Document]:
        result: list[Document] = []
        for peer in peers:
            variants = [peer]
            if named := selected_tenant(peer):
                selectors = own if named == tenant else [tenant_selector(named)]
                variants = [peer | {"namespaceSelector": selector} for selector in selectors]
            result += [variant for variant in variants if variant not in result]
        return result

    return spec | {
        section: [
            rule | {side: rewritten(rule[side])} if side in rule else rule for rule in spec[section]
        ]
        for section, side in (("ingress", "from"), ("egress", "to"))
        if section in spec
    }


def policy_ports(peer: Peer) -> list[Document]:
    return [{"protocol": "TCP"} | port.document() for port in peer.ports]


def _rule(direction: str, peer: Peer) -> Document:
    return {direction: [_policy_peer(peer)]} | ({"ports": policy_ports(peer)} if peer.ports else {})


def _policy_peer(peer: Peer) -> Document:
    if peer.cidr:
        return {"ipBlock": {"cidr": peer.cidr}}
    if isinstance(peer, TenantPeer) and peer.tenant:
        namespaces = tenant_selector(peer.tenant)
    else:
        namespaces = {"matchLabels": {"kubernetes.io/metadata.name": str(peer.namespace)}}
    pods = {"podSelector": peer.pod_selector.document()} if peer.pod_selector else {}
    return {"namespaceSelector": namespaces, **pods}
