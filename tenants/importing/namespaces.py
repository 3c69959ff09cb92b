"""Proposes a Tenant for a group of existing namespaces.

This runs in the CLI, for `tenantry import`. The subjects of their RoleBindings become its members,
their ResourceQuotas its budget (one quota for all of them), and their LimitRanges and Pod Security
labels its settings. What cannot be carried over is listed in the proposal's notes.
"""

from collections.abc import Mapping, Sequence
from itertools import product

from federation.errors import some
from federation.model.base import Document
from federation.model.names import is_system_namespace
from federation.model.quantity import total
from sync.kube import objects
from sync.kube.objects import ObjectType, is_terminating, labels_of, name_of
from tenants.importing.proposal import Proposal
from tenants.labels import BOUNDARY, POD_SECURITY, boundary_labels

TYPES = (objects.RESOURCE_QUOTA, objects.LIMIT_RANGE, objects.ROLE_BINDING, objects.NETWORK_POLICY)

Contents = Mapping[tuple[str, str], Sequence[Document]]
"""The existing objects, by kind and namespace."""

_LOOSEST_FIRST = ("privileged", "baseline", "restricted")
_DEFAULT_LEVEL = "baseline"


def group_namespaces(
    namespaces: Sequence[Document], label: str | None
) -> tuple[dict[str, list[Document]], list[str]]:
    """Group by the value of a label, or else one by one. Also returns notes on those left out."""
    groups: dict[str, list[Document]] = {}
    skipped: dict[str, list[str]] = {}
    for namespace in namespaces:
        name, labels = name_of(namespace), labels_of(namespace)
        if is_terminating(namespace) or (is_system_namespace(name) and label not in labels):
            continue
        if is_system_namespace(name):
            skipped.setdefault("the cluster's own", []).append(name)
        elif BOUNDARY in labels:  # Tenantry puts this label on the namespaces that it manages.
            skipped.setdefault("a tenant's already", []).append(name)
        elif group := labels.get(label) if label else name:
            groups.setdefault(group, []).append(namespace)
        else:
            skipped.setdefault(f"without the label {label}", []).append(name)
    return groups, [f"left out, as {why}: {some(names, 20)}" for why, names in skipped.items()]


def propose(
    title: str, namespaces: Sequence[Document], contents: Contents, cluster: str
) -> Proposal:
    names = [*map(name_of, namespaces)]
    proposal = Proposal.new(title, names, cluster)

    def by_namespace(type_: ObjectType) -> dict[str, Sequence[Document]]:
        return {name: contents.get((type_.kind, name), ()) for name in names}

    _add_members(proposal, by_namespace(objects.ROLE_BINDING))
    _add_budget(proposal, by_namespace(objects.RESOURCE_QUOTA))
    _add_limits(proposal, by_namespace(objects.LIMIT_RANGE))
    _add_pod_security(proposal, namespaces)
    found = by_namespace(objects.NETWORK_POLICY)
    if policies := some([f"{name}/{name_of(policy)}" for name in names for policy in found[name]]):
        proposal.note(f"the peers of these NetworkPolicies belong in spec.network: {policies}")
    for namespace, (key, ours) in product(namespaces, boundary_labels(proposal.name).items()):
        if (theirs := labels_of(namespace).get(key, ours)) != ours:
            proposal.note(
                f"the label {key} of {name_of(namespace)} will change from {theirs} to {ours}, "
                "also under Observe"
            )
    return proposal


def _add_pod_security(proposal: Proposal, namespaces: Sequence[Document]) -> None:
    """A tenant has one level. The loosest one is chosen, so that no running pod is refused."""
    labels = {name_of(namespace): labels_of(namespace) for namespace in namespaces}
    levels = {name: labels[name].get(f"{POD_SECURITY}enforce") for name in labels}
    level = next((known for known in _LOOSEST_FIRST if known in levels.values()), _DEFAULT_LEVEL)
    if None in levels.values() and level != "privileged":
        level = _DEFAULT_LEVEL
    proposal.try_set(("isolation", "podSecurity"), level)
    stricter = _LOOSEST_FIRST[_LOOSEST_FIRST.index(level) + 1 :]
    if lowered := [f"{name} ({before})" for name, before in levels.items() if before in stricter]:
        proposal.note(
            f"Pod Security is LOWERED to {level} in {some(lowered, 20)}; "
            "raise isolation.podSecurity, or make those a tenant of their own"
        )
    versions = {name: labels[name].get(f"{POD_SECURITY}enforce-version") for name in labels}
    if pinned := [name for name, version in versions.items() if version not in (None, "latest")]:
        proposal.note(f"the version of Pod Security will no longer be pinned in {some(pinned)}")


def _add_members(proposal: Proposal, bindings: Mapping[str, Sequence[Document]]) -> None:
    # For each subject (kind, name, namespace) and role, the namespaces in which it is bound.
    grants: dict[tuple[str, str, str, str], dict[str, None]] = {}
    for namespace in bindings:
        for binding in bindings[namespace]:
            ref = binding["roleRef"]
            role = ref["name"] if ref["kind"] == "ClusterRole" else f"{namespace}/{ref['name']}"
            for subject in binding.get("subjects", ()):
                kind, name = subject["kind"], subject["name"]
                home = subject.get("namespace", namespace) if kind == "ServiceAccount" else ""
                if home not in bindings:  # A tenant may bind its own service accounts by itself.
                    grants.setdefault((kind, name, home, role), {})[namespace] = None
    for (kind, name, home, role), where in sorted(grants.items()):
        subject = {"kind": kind, "name": name, "namespace": home}
        proposal.add_member(subject, role, [*where] if len(where) < len(bindings) else ())


def _add_budget(proposal: Proposal, quotas: Mapping[str, Sequence[Document]]) -> None:
    per_namespace = [proposal.tightest(quota["spec"] for quota in own) for own in quotas.values()]
    sums = total(per_namespace)
    if partial := [name for name in sums if not all(name in limits for limits in per_namespace)]:
        names = some(partial)
        proposal.note(f"not in the budget, since some namespace has no limit on it: {names}")
    proposal.set_budget({name: amount for name, amount in sums.items() if name not in partial})


def _add_limits(proposal: Proposal, ranges: Mapping[str, Sequence[Document]]) -> None:
    first, *others = (
        [item for limit_range in own for item in limit_range["spec"]["limits"]]
        for own in ranges.values()
    )
    if all(other == first for other in others):
        proposal.try_set(("limits",), first)
    else:
        note = "the LimitRanges differ between its namespaces; the hub's defaults take their place"
        proposal.note(note)
