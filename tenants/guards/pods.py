"""The guard (a ValidatingAdmissionPolicy in a member) on tenants' pods, whoever creates them.

It restricts images, runtime and priority classes, volumes, extended resources and the choice of
nodes. The tenant's settings come from annotations on the pod's namespace. A node pool is a set of
node labels that the tenant's pods must select, and a dedicated pool is closed to other tenants.
"""

from collections.abc import Sequence

from tenants.guards.guard import (
    CREATING,
    Guard,
    Rule,
    allowed_by_setting,
    literal,
    matching,
    setting,
    setting_list,
    setting_or,
    unchanged,
    unrestricted,
)
from tenants.guards.settings import ANY
from tenants.guards.storage import VOLUME_RULES, volume_variables
from tenants.guards.tokens import PROJECTED_TOKEN_RULE

_OWN_VOLUMES = (
    "persistentVolumeClaim",
    "ephemeral",
    "configMap",
    "secret",
    "emptyDir",
    "projected",
    "downwardAPI",
    "csi",
    "image",
)
_IS_OWN_VOLUME = " || ".join(f"has(dyn(v).{source})" for source in _OWN_VOLUMES)
_CONTROL_PLANE = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
_VOLUMES = "spec.?volumes.orValue([])"


def _images(pod: str, condition: str = "true") -> str:
    """CEL for the images of those containers `c` of a pod that meet the condition."""
    kinds = ("containers", "initContainers", "ephemeralContainers")
    return " + ".join(
        f"{pod}.spec.?{kind}.orValue([]).map(c, {condition}, c.image)" for kind in kinds
    )


_VARIABLES = {
    "imagesBefore": f"oldObject == null ? [] : {_images('oldObject')}",
    "newImages": f"""
        ({_images("object")}
         + ({CREATING} ? object.{_VOLUMES}.filter(v, has(dyn(v).image))
                           .map(v, string(dyn(v).image.reference)) : []))
        .filter(image, !(image in variables.imagesBefore))
    """,
    # Names are completed as a container runtime does: an image without a host is on Docker Hub.
    "foreignImages": f"""
        variables.newImages
          .map(image, image.matches('^([^/]*[.:A-Z][^/]*|localhost)/') ? image
                      : (image.contains('/') ? 'docker.io/' : 'docker.io/library/') + image)
          .filter(image, !{setting_list("registries")}.exists(registry,
            image.startsWith(registry + '/') || (registry.contains('/') && (image == registry
              || image.startsWith(registry + ':') || image.startsWith(registry + '@')))))
    """,
    "selected": """
        object.spec.?nodeSelector.orValue({}).map(k, k + '=' + object.spec.nodeSelector[k])
    """,
    # The match expressions of every node affinity term, required or preferred.
    "attractions": """
        object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution
          .?nodeSelectorTerms.orValue([]).map(term, term.?matchExpressions.orValue([]))
        + object.spec.?affinity.?nodeAffinity.?preferredDuringSchedulingIgnoredDuringExecution
          .orValue([]).map(term, term.preference.?matchExpressions.orValue([]))
    """,
    "tolerations": "object.spec.?tolerations.orValue([])",
    "extended": setting_or("extended-resources", ANY),
    # A container that requests an extended resource must have an equal limit.
    "unbudgeted": """
        ((object.spec.containers + object.spec.?initContainers.orValue([])).map(c, dyn(c))
          + [dyn(object.spec)])
          .map(holder, holder.?resources.?limits.orValue({}))
          .map(limits, limits.filter(name,
            (name.startsWith('hugepages-') || name.startsWith('deviceclass.resource.')
              || (name.contains('/') && !name.contains('kubernetes.io/')))
            && limits[name] != '0' && !(name in variables.extended.split(','))))
          .filter(names, names.size() > 0)
    """,
}

_IMAGE_RULES = [
    Rule(
        f"{unrestricted('registries')} || variables.foreignImages.size() == 0",
        f"""'image ' + variables.foreignImages[0] + ' is not from an allowed registry'
            + {allowed_by_setting("registries")}""",
    ),
    Rule(
        f"""{setting("always-pull-images")} == 'false'
            || ({_images("object", "c.imagePullPolicy != 'Always'")})
                 .all(image, image in variables.imagesBefore)""",
        "'every container must have imagePullPolicy: Always'",
    ),
]

_CLASS_RULES = [
    Rule(
        f"""!({CREATING}) || {unrestricted("runtime-classes")}
            || object.spec.?runtimeClassName.orValue('')
               in {setting("runtime-classes")}.split(',')""",
        f"""'runtimeClassName must be an allowed runtime class'
            + {allowed_by_setting("runtime-classes")}""",
    ),
    Rule(
        f"""!({CREATING}) || object.spec.?priorityClassName.orValue('') == ''
            || ({unrestricted("priority-classes")}
                ? !object.spec.priorityClassName.startsWith('system-')
                : object.spec.priorityClassName in {setting_list("priority-classes")})""",
        f"""'priority class ' + object.spec.priorityClassName + ' is not allowed'
            + ({unrestricted("priority-classes")} ? '; allowed: any but system-*'
               : {allowed_by_setting("priority-classes")})""",
    ),
    Rule(
        f"!({CREATING}) || object.{_VOLUMES}.all(v, {_IS_OWN_VOLUME})",
        literal(f"a volume reaches outside the tenant; allowed types: {', '.join(_OWN_VOLUMES)}"),
    ),
]

_BUDGET_RULE = Rule(
    f"!({CREATING}) || variables.extended == '{ANY}' || variables.unbudgeted.size() == 0",
    """string(variables.unbudgeted[0][0]) + ' is not in the budget; a platform admin can add '
       + 'requests.' + string(variables.unbudgeted[0][0]) + ' to spec.quota.hard of the Tenant'""",
)

_PLACEMENT_RULES = [
    Rule(
        f"!({CREATING}) || object.spec.?nodeName.orValue('') == ''",
        "'nodeName bypasses the scheduler; use a nodeSelector or an affinity'",
    ),
    Rule(
        f"!({CREATING}) || {setting_list('node-pool')}.all(label, label in variables.selected)",
        f"""'pods must run in the node pool of the tenant: put ' + {setting("node-pool")}
            + ' in nodeSelector, and tolerate the taint of that name'""",
    ),
    Rule(
        f"""{unchanged("spec.?tolerations")} || variables.tolerations.all(t,
            t.?key.orValue('') != '' && !(t.key in {literal(_CONTROL_PLANE)}))""",
        "'a toleration must name the key of one taint, and not that of the control plane'",
    ),
    Rule(
        f"""{unchanged("spec.?tolerations")}
            || !variables.otherPools.exists(pool, pool.exists(label,
              !(label in variables.ownPool) && variables.tolerations.exists(t,
              t.?operator.orValue('') == 'Exists' ? label.startsWith(t.?key.orValue('') + '=')
              : label == t.?key.orValue('') + '=' + t.?value.orValue(''))))""",
        """'a toleration matches the node pool of another tenant; '
           + 'give the key and the value of a taint that is meant for you'""",
    ),
    Rule(
        f"""({unchanged("spec.?nodeSelector")} && {unchanged("spec.?affinity")})
            || !variables.otherPools.exists(pool, pool.all(label, label in variables.selected
              || variables.attractions.exists(term, term.exists(e,
                e.operator == 'In' && e.values.exists(value, label == e.key + '=' + value)))))""",
        "'the pod selects the node pool of another tenant; select shared nodes, or your own pool'",
    ),
]


def pod_guard(
    dedicated_pools: Sequence[str], provisioned: Sequence[str], platform_drivers: Sequence[str]
) -> Guard:
    """A policy cannot read other namespaces, so the dedicated pools are written into it."""
    pools = {
        "ownPool": f"{setting('dedicated-pool')} == 'true' ? {setting_list('node-pool')} : []",
        "otherPools": f"""
            {literal([*dedicated_pools, ""])}.filter(pool, pool != '')
              .map(pool, pool.split(',')).filter(pool, pool != variables.ownPool)
        """,
    }
    rules = [*_IMAGE_RULES, *_CLASS_RULES, _BUDGET_RULE, *_PLACEMENT_RULES, *VOLUME_RULES]
    variables = _VARIABLES | pools | volume_variables(provisioned, platform_drivers)
    matches = [matching("", ["pods", "pods/ephemeralcontainers"])]
    return Guard("pods", matches, [*rules, PROJECTED_TOKEN_RULE], variables)
