"""What a network plugin would let through, by the NetworkPolicy specification."""

import ipaddress
from dataclasses import dataclass, field

from federation.model.selectors import LabelSelector


@dataclass(frozen=True)
class Endpoint:
    """A pod, or with no namespace an address outside the cluster."""

    namespace: str | None = None
    labels: dict = field(default_factory=dict)
    address: str = "10.244.0.1"


@dataclass(frozen=True)
class Network:
    namespace_labels: dict
    policies: list

    def allows(self, source, target, port, protocol="TCP"):
        leaves = self._admits("Egress", "to", source, target, port, protocol)
        return leaves and self._admits("Ingress", "from", target, source, port, protocol)

    def _admits(self, direction, peers, pod, other, port, protocol):
        isolating = [
            policy["spec"]
            for policy in self.policies
            if policy["metadata"]["namespace"] == pod.namespace
            and direction in policy["spec"]["policyTypes"]
            and _selects(policy["spec"]["podSelector"], pod.labels)
        ]
        return not isolating or any(
            _any_or_all(rule.get("ports"), lambda each: _covers(each, port, protocol))
            and _any_or_all(rule.get(peers), lambda each: self._is(each, other, pod.namespace))
            for spec in isolating
            for rule in spec.get(direction.lower(), ())
        )

    def _is(self, peer, endpoint, home):
        if "ipBlock" in peer:
            block = ipaddress.ip_network(peer["ipBlock"]["cidr"])
            return ipaddress.ip_address(endpoint.address) in block
        if endpoint.namespace is None:
            return False
        labels = self.namespace_labels.get(endpoint.namespace, {})
        labels = labels | {"kubernetes.io/metadata.name": endpoint.namespace}
        selector = peer.get("namespaceSelector")
        there = endpoint.namespace == home if selector is None else _selects(selector, labels)
        return there and _selects(peer.get("podSelector", {}), endpoint.labels)


def _selects(selector, labels):
    return LabelSelector.model_validate(selector).matches(labels)


def _covers(rule, port, protocol):
    in_range = rule["port"] <= port <= rule.get("endPort", rule["port"])
    return in_range and rule.get("protocol", "TCP") == protocol


def _any_or_all(items, matches):
    """An empty list in a rule matches everything."""
    return not items or any(map(matches, items))
