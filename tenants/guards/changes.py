"""The guards that depend on who is asking: tenant users, as opposed to the platform."""

from federation.kinds.cluster import Exempt
from federation.model.names import HUB_ACCOUNT, HUB_NAMESPACE
from tenants.guards.content import CONTROLLER, OWN_NAMESPACES
from tenants.guards.guard import PROBE_ANNOTATION, Guard, Rule, literal, matching, unchanged
from tenants.labels import BOUNDARY, OUR_BINDINGS, OUR_QUOTAS, RESERVED_KEYS, RESERVED_PREFIXES

_RBAC = "rbac.authorization.k8s.io"
_HUB = f"system:serviceaccount:{HUB_NAMESPACE}:{HUB_ACCOUNT}"
_WRITES = ("CREATE", "UPDATE", "DELETE")
_IS_PROBE = f"object != null && object.metadata.?annotations[?'{PROBE_ANNOTATION}'].hasValue()"


def platform_variable(exempt: Exempt) -> dict[str, str]:
    # Whoever may bind any role anywhere is an admin in all but name. The hub is one, and is named
    # only to spare the member that check on each of its writes.
    return {
        "platform": f"""
            !({_IS_PROBE}) && ({CONTROLLER}
              || request.userInfo.username in {literal([_HUB, *exempt.users])}
              || request.userInfo.?groups.orValue([])
                   .exists(group, group in {literal(["system:masters", *exempt.groups])})
              || authorizer.group('{_RBAC}').resource('clusterroles').check('bind').allowed())
        """
    }


def binding_guard(exempt: Exempt) -> Guard:
    """A binding to a person would outlive that person's removal from the tenant."""
    return Guard(
        "bindings",
        [matching(_RBAC, ["rolebindings"])],
        variables=platform_variable(exempt) | {"namespaces": OWN_NAMESPACES},
        rules=[
            Rule(
                f"""variables.platform || {unchanged("?subjects")}
                    || object.?subjects.orValue([]).all(s, s.kind == 'ServiceAccount'
                      && dyn(s).?namespace.orValue(dyn(request).namespace)
                         in variables.namespaces)""",
                """'a RoleBinding may name only service accounts of the tenant; '
                   + 'people and groups belong in spec.members of the Tenant'""",
            )
        ],
    )


def change_guard(exempt: Exempt) -> Guard:
    fences = ["resourcequotas", "resourcequotas/status", "limitranges"]
    names = literal([*OUR_QUOTAS, *OUR_BINDINGS])
    return Guard(
        "boundary",
        [
            matching("", fences, *_WRITES),
            matching("networking.k8s.io", ["networkpolicies"], *_WRITES),
            matching(_RBAC, ["rolebindings"], *_WRITES),
            matching("", ["bindings", "pods/binding"], "CREATE"),
        ],
        variables=platform_variable(exempt),
        rules=[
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
        ],
    )


def namespace_guard(exempt: Exempt, digest: str) -> Guard:
    """It is written last and names the digest of all, so its effect shows that of the rest."""
    by_prefix = f"{literal(RESERVED_PREFIXES)}.exists(prefix, k.startsWith(prefix))"
    reserved = f"(k in {literal(RESERVED_KEYS)} || {by_prefix})"

    def kept(section: str) -> str:
        new, old = (f"{it}.metadata.?{section}.orValue({{}})" for it in ("object", "oldObject"))
        return f"[{new}, {old}].all(side, side.all(k, !{reserved} || {new}[?k] == {old}[?k]))"

    return Guard(
        "namespaces",
        [matching("", ["namespaces", "namespaces/status", "namespaces/finalize"], *_WRITES)],
        variables=platform_variable(exempt),
        rules=[
            Rule(f"!({_IS_PROBE})", literal(f"guards {digest} are in effect")),
            Rule(
                f"""variables.platform || (request.operation == 'UPDATE'
                    && {kept("labels")} && {kept("annotations")}
                    && {unchanged("metadata.?ownerReferences")})""",
                """'the namespaces of a tenant, their tenant and Pod Security labels and their '
                   + 'tenantry.io keys follow the Tenant on the hub; '
                   + 'other labels and annotations may be changed'""",
            ),
        ],
    )
