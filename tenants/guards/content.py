"""The guards (ValidatingAdmissionPolicies in a member) on Services and NetworkPolicies.

They judge the content of an object in a tenant's namespace, whoever writes it. `setting` reads one
of the tenant's isolation options from an annotation on that namespace. This module only builds the
CEL, and the member's worker installs it.
"""

from tenants.guards.guard import Guard, Rule, matching, setting, setting_list, unchanged
from tenants.labels import RESTRICTION_NAME

IS_CONTROLLER = """
    request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
    || request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']
"""
"""CEL that is true if one of Kubernetes' own controllers makes the request."""
OWN_NAMESPACES = f"[request.namespace] + {setting_list('namespaces')}"
"""CEL for the list of the tenant's namespaces."""

_TENANT_NAME = "namespaceObject.metadata.labels['tenant-id']"


def _peer_label(label: str) -> str:
    return f"peer.namespaceSelector.?matchLabels[?'{label}'].orValue('')"


SERVICES = Guard(
    "services",
    [matching("", ["services"])],
    [
        Rule(
            f"""object.spec.type != 'NodePort' || {setting("node-ports")} == 'true'
                || {unchanged("spec.type")}""",
            "'Services of type NodePort are not allowed; use ClusterIP or LoadBalancer'",
        ),
        Rule(
            f"""{setting("external-ips")} == 'true'
                || object.spec.?externalIPs.orValue([]).all(ip,
                oldObject != null && ip in oldObject.spec.?externalIPs.orValue([]))""",
            "'externalIPs are not allowed; use a LoadBalancer or an Ingress'",
        ),
    ],
)

NETWORK_POLICIES = Guard(
    "network-policies",
    [matching("networking.k8s.io", ["networkpolicies"])],
    variables={
        "peerLists": """
            object.spec.?ingress.orValue([]).map(rule, rule.?from.orValue([]))
            + object.spec.?egress.orValue([]).map(rule, rule.?to.orValue([]))
        """,
        "namespaces": OWN_NAMESPACES,
    },
    rules=[
        # NetworkPolicies are additive, so any rule that reaches outside would undo the default
        # deny. Even a rule for a declared peer would, once that peer is removed from the Tenant.
        Rule(
            f"""object.metadata.name == '{RESTRICTION_NAME}' || {unchanged("spec")}
                || variables.peerLists.all(peers, peers.size() > 0 && peers.all(peer,
                  !has(peer.ipBlock) && (!has(peer.namespaceSelector)
                    || {_peer_label("tenant-id")} == {_TENANT_NAME}
                    || {_peer_label("kubernetes.io/metadata.name")} in variables.namespaces)))""",
            f"""'the policy reaches outside the tenant; each rule must name peers, and each peer '
                + 'must be a podSelector alone or have a namespaceSelector with tenant-id='
                + {_TENANT_NAME} + '. DNS, platform peers and those in spec.network of the Tenant '
                + 'are open already, so drop such rules; other peers belong in spec.network'""",
        )
    ],
)
