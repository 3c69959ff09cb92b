"""The guards (ValidatingAdmissionPolicies in a member) whose verdict depends on who is asking.

They keep tenant users from changing their boundary: the namespaces, quotas, limits, network policy
and role bindings that the hub writes. The platform is exempt, which means the hub, Kubernetes' own
controllers, cluster admins, and the users and groups that the Cluster lists as exempt. A probe is a
dry run with `PROBE_ANNOTATION`, which tests the guards and so is never exempt. This module only
builds the CEL, and the member's worker installs it.
"""

from federation.kinds.cluster import Exempt
from federation.model.names import HUB_ACCOUNT, HUB_NAMESPACE
from tenants.guards.content import IS_CONTROLLER, OWN_NAMESPACES
from tenants.guards.guard import PROBE_ANNOTATION, Guard, Rule, literal, matching, unchanged
from tenants.labels import BOUNDARY, OUR_BINDINGS, OUR_QUOTAS, RESERVED_KEYS, RESERVED_PREFIXES

_RBAC = "rbac.authorization.k8s.io"
_HUB = f"system:serviceaccount:{HUB_NAMESPACE}:{HUB_ACCOUNT}"
_WRITES = ("CREATE", "UPDATE", "DELETE")
_IS_PROBE = f"object != null && object.metadata.?annotations[?'{PROBE_ANNOTATION}'].hasValue()"


def platform_variable(exempt: Exempt) -> dict[str, str]:
    """The CEL variable `platform`, which is true if the requester is exempt."""
    # Whoever may bind any ClusterRole is in effect a cluster admin. The hub may, and is listed by
    # name only to spare the API server that authorization check on each of the hub's writes.
    return {
        "platform": f"""
            !({_IS_PROBE}) && ({IS_CONTROLLER}
              || request.userInfo.username in {literal([_HUB, *exempt.users])}
              || request.userInfo.?groups.orValue([])
                   .exists(group, group in {literal(["system:masters", *exempt.groups])})
              || authorizer.group('{_RBAC}').resource('clusterroles').check('bind').allowed())
        """
    }


def binding_guard(exempt: Exempt) -> Guard:
    """Refuses RoleBindings to people, which would outlive their removal from the tenant."""
    rule = Rule(
        f"""variables.platform || {unchanged("?subjects")}
            || object.?subjects.orValue([]).all(s, s.kind == 'ServiceAccount'
              && dyn(s).?namespace.orValue(dyn(request).namespace)
                 in variables.namespaces)""",
        """'a RoleBinding may name only service accounts of the tenant; '
           + 'people and groups belong in spec.members of the Tenant'""",
    )
    variables = platform_variable(exempt) | {"namespaces": OWN_NAMESPACES}
    return Guard("bindings", [matching(_RBAC, ["rolebindings"])], [rule], variables)


def boundary_guard(exempt: Exempt) -> Guard:
    """Refuses changes to the objects that the hub writes, and binding pods to nodes by hand."""
    quota_resources = ["resourcequotas", "resourcequotas/status", "limitranges"]
    names = literal([*OUR_QUOTAS, *OUR_BINDINGS])
    matches = [
        matching("", quota_resources, *_WRITES),
        matching("networking.k8s.io", ["networkpolicies"], *_WRITES),
        matching(_RBAC, ["rolebindings"], *_WRITES),
        matching("", ["bindings", "pods/binding"], "CREATE"),
    ]
    rules = [
        Rule(
            f"""variables.platform || request.kind.kind == 'Binding'
                || ![object, oldObject].exists(it, it != null && (it.metadata.name in {names}
                  || it.metadata.?labels[?'{BOUNDARY}'].hasValue()))""",
            """'this object is part of the boundary, and follows the Tenant on the hub; '
               + 'objects of your own need another name, and no tenantry.io label'""",
        ),
        Rule(
            """request.kind.kind != 'Binding' || variables.platform
               || authorizer.group('').resource('pods').subresource('binding')
                    .check('create').allowed()""",
            "'only a scheduler may bind pods; use a nodeSelector or an affinity'",
        ),
    ]
    return Guard("boundary", matches, rules, platform_variable(exempt))


def namespace_guard(exempt: Exempt, digest: str) -> Guard:
    """Refuses changes to a tenant's namespaces, except to labels and annotations of its own.

    This guard is written last, and refuses a probe with the digest of all guards. So a dry run
    that is refused with the current digest shows that every guard is in effect.
    """
    by_prefix = f"{literal(RESERVED_PREFIXES)}.exists(prefix, k.startsWith(prefix))"
    reserved = f"(k in {literal(RESERVED_KEYS)} || {by_prefix})"

    def keys_unchanged(section: str) -> str:
        new, old = (f"{side}.metadata.?{section}.orValue({{}})" for side in ("object", "oldObject"))
        return f"[{new}, {old}].all(side, side.all(k, !{reserved} || {new}[?k] == {old}[?k]))"

    matches = [matching("", ["namespaces", "namespaces/status", "namespaces/finalize"], *_WRITES)]
    rules = [
        Rule(f"!({_IS_PROBE})", literal(f"guards {digest} are in effect")),
        Rule(
            f"""variables.platform || (request.operation == 'UPDATE'
                && {keys_unchanged("labels")} && {keys_unchanged("annotations")}
                && {unchanged("metadata.?ownerReferences")})""",
            """'the namespaces of a tenant, their tenant and Pod Security labels and their '
               + 'tenantry.io keys follow the Tenant on the hub; '
               + 'other labels and annotations may be changed'""",
        ),
    ]
    return Guard("namespaces", matches, rules, platform_variable(exempt))
