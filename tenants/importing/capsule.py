"""Tenants from those of Capsule, in capsule.clastix.io/v1beta2."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from federation.errors import some
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import ObjectType, labels_of, name_of
from tenants.importing.proposal import Proposal

CAPSULE_TENANT = ObjectType("capsule.clastix.io/v1beta2", "Tenant", "tenants")

_LISTS = {
    "containerRegistries": "registries",
    "storageClasses": "storageClasses",
    "priorityClasses": "priorityClasses",
    "runtimeClasses": "runtimeClasses",
}
_DEFAULTS = {
    "ingressOptions.hostnameCollisionScope": "Disabled",
    "permissions.allowOwnerPromotion": True,
    "serviceOptions.allowedServices.externalName": True,
    "serviceOptions.allowedServices.loadBalancer": True,
}


def propose(tenant: Document, cluster: str) -> Proposal:
    """Each part of the spec is taken out as it is carried over. What is left is named."""
    spec, namespaces = (
        deepcopy(tenant.get("spec") or {}),
        lookup(tenant, ("status", "namespaces")) or [],
    )
    proposal = Proposal.begun(name_of(tenant), namespaces, cluster)
    if namespaces:
        proposal.note("Capsule's Tenant owns the namespaces: delete it only with --cascade=orphan")
    else:
        proposal.note("its status lists no namespace, so it gets one of its own name")
    _members(proposal, spec)
    _sizes(proposal, spec, max(1, len(namespaces)))
    _isolation(proposal, spec)
    if labels := sorted(labels_of(tenant).keys() - {"kubernetes.io/metadata.name"}):
        proposal.note(f"its labels are not carried over: {some(labels, 20)}")
    for field in _leftovers(spec):
        proposal.note(f"spec.{field} is not carried over")
    return proposal


def _members(proposal: Proposal, spec: Document) -> None:
    for owner in spec.pop("owners", None) or ():
        subject = {"kind": owner["kind"], "name": owner["name"]}
        for role in owner.get("clusterRoles", ["admin"]):
            if role != "capsule-namespace-deleter":
                proposal.admit(subject, role)
        if owner.get("proxySettings"):
            proposal.note("the owners' proxySettings are not carried over")
    for binding in spec.pop("additionalRoleBindings", None) or ():
        for subject in binding["subjects"]:
            proposal.admit(subject, binding["clusterRoleName"])


def _sizes(proposal: Proposal, spec: Document, namespaces: int) -> None:
    quotas = spec.pop("resourceQuotas", None) or {}
    copies = namespaces if quotas.get("scope") == "Namespace" else 1
    hard = proposal.tightest(quotas.get("items") or ())
    proposal.budget({name: amount * copies for name, amount in hard.items()})
    ranges = _taken(spec, "limitRanges", "items") or ()
    proposal.offer(("limits",), [item for each in ranges for item in each["limits"]])
    if (most := _taken(spec, "namespaceOptions", "quota")) is None:
        proposal.note("owners could add any number of namespaces; set selfService.maxNamespaces")
    else:
        proposal.offer(("selfService", "maxNamespaces"), max(0, most - namespaces))


def _isolation(proposal: Proposal, spec: Document) -> None:
    for theirs, ours in _LISTS.items():
        rule = spec.get(theirs) or {}
        # With a pattern or a selector beside it, the list alone would refuse what is allowed now.
        if rule.get("allowed") and not any(
            rule.get(it) for it in ("allowedRegex", "matchLabels", "matchExpressions")
        ):
            proposal.offer(("isolation", ours), rule.pop("allowed"))
    if labels := spec.pop("nodeSelector", None):
        proposal.offer(("isolation", "nodePool", "labels"), labels)
        proposal.note("pods must state the nodeSelector themselves, unless they are a Workload's")
    if spec.get("imagePullPolicies") == ["Always"]:
        proposal.offer(("isolation", "alwaysPullImages"), bool(spec.pop("imagePullPolicies")))
    if _taken(spec, "serviceOptions", "allowedServices", "nodePort") is not False:
        proposal.offer(("isolation", "nodePorts"), True)


def _taken(spec: Document, *path: str) -> Any:
    return (lookup(spec, path[:-1]) or {}).pop(path[-1], None)


def _leftovers(rest: Document, prefix: str = "") -> Iterator[str]:
    for key, value in rest.items():
        if isinstance(value, dict) and key not in ("labels", "annotations", "matchLabels"):
            yield from _leftovers(value, f"{prefix}{key}.")
        elif value != _DEFAULTS.get(prefix + key, False) and value not in (None, "", [], {}):
            yield prefix + key
