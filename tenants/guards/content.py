"""The guards on claims, services and network policies, whoever writes them."""

from tenants.guards.guard import (
    CREATING,
    TENANT_NAME,
    Guard,
    Rule,
    allowed,
    items,
    matching,
    setting,
    unchanged,
    unrestricted,
)
from tenants.labels import FENCE_NAME

CONTROLLER = """
    request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
    || request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']
"""
OWN_NAMESPACES = f"[request.namespace] + {items('namespaces')}"


def _class_of(claim: str) -> str:
    """The old annotation still overrides the field."""
    annotation = f"{claim}.metadata.?annotations[?'volume.beta.kubernetes.io/storage-class']"
    return f"{annotation}.orValue({claim}.spec.?storageClassName.orValue(''))"


def _peer_label(label: str) -> str:
    return f"peer.namespaceSelector.?matchLabels[?'{label}'].orValue('')"


CLAIMS = Guard(
    "claims",
    [matching("", ["persistentvolumeclaims"])],
    variables={"storageClass": _class_of("object")},
    rules=[
        # By now the server has filled in its default class, which is judged like any other.
        Rule(
            f"""{unrestricted("storage-classes")}
                || variables.storageClass in {items("storage-classes")}
                || (oldObject != null && variables.storageClass == {_class_of("oldObject")})""",
            f"""(variables.storageClass == '' ? 'a claim must name its storage class'
                 : 'storage class ' + variables.storageClass + ' is not allowed')
                + {allowed("storage-classes")}""",
        ),
        Rule(
            f"""!({CREATING}) || {unrestricted("access-modes")}
                || object.spec.accessModes.all(mode, mode in {items("access-modes")})""",
            f"'an access mode is not allowed' + {allowed('access-modes')}",
        ),
        Rule(
            f"""{CREATING}
                ? object.spec.?volumeName.orValue('') == '' && !has(object.spec.selector)
                : {unchanged("spec.?volumeName")} || {CONTROLLER}""",
            "'volumeName and selector could take a foreign volume; ask for a storage class'",
        ),
        Rule(
            # The type checker of Kubernetes 1.30 does not know a field that is named `namespace`.
            "dyn(object.spec).?dataSourceRef.?namespace.orValue(request.namespace)"
            " == request.namespace",
            "'a data source must be in the namespace of the claim'",
        ),
    ],
)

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
        # Policies only add up, so any rule that reaches outside would undo the default deny.
        # Even one to a declared peer would, on the day that the peer is taken off the Tenant.
        Rule(
            f"""object.metadata.name == '{FENCE_NAME}' || {unchanged("spec")}
                || variables.peerLists.all(peers, peers.size() > 0 && peers.all(peer,
                  !has(peer.ipBlock) && (!has(peer.namespaceSelector)
                    || {_peer_label("tenant-id")} == {TENANT_NAME}
                    || {_peer_label("kubernetes.io/metadata.name")} in variables.namespaces)))""",
            f"""'the policy reaches outside the tenant; each rule must name peers, and each peer '
                + 'must be a podSelector alone or have a namespaceSelector with tenant-id='
                + {TENANT_NAME} + '. DNS, platform peers and those in spec.network of the Tenant '
                + 'are open already, so drop such rules; other peers belong in spec.network'""",
        )
    ],
)
