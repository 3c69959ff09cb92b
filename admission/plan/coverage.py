"""Works out what a policy can check in one cluster, and says why not more. No I/O.

A policy that matches nothing looks just like one that nothing violates. So a member's audit of its
existing objects compares the policy with the kinds and namespaces that the cluster has, and the
status shows the result. A `Program` is one version of the policy, and it "binds" the namespaces
that it applies to. An `Evaluator` runs its CEL locally. There is one for each set of parameters,
and none if the policy's tenants are all elsewhere.
"""

from collections.abc import Collection, Iterator, Sequence

from admission.kinds.plan import Program
from admission.plan.evaluator import Evaluator, ServedKind, covers
from admission.plan.variants import SYSTEM_NAMESPACES, matches_any_glob
from federation.errors import some
from federation.model.base import Document
from sync.kube.objects import name_of


class Coverage:
    def __init__(
        self, program: Program, evaluators: Sequence[Evaluator], served: Collection[ServedKind]
    ) -> None:
        self._program = program
        self._evaluators = evaluators
        self._served_kinds = served
        self._rules = program.policy.match_constraints.resource_rules
        self._matched_kinds = [
            type_ for type_ in served if evaluators and evaluators[0].concerns(type_)
        ]
        self._bound_kinds = [
            type_
            for type_ in self._matched_kinds
            if not program.tenants or type_.namespaced or type_.plural == "namespaces"
        ]

    def why_idle(self, namespaces: Collection[Document]) -> str:
        """Why the policy can match nothing here. Empty if it can match something."""
        if not self._evaluators:
            return "none of its tenants is here"
        if not self._matched_kinds:
            return "no kind that it matches is served"
        if not self._bound_kinds:
            return "its kinds are in no namespace, and it binds only tenants' namespaces"
        is_bound = any(
            evaluator.reaches(namespace)
            for namespace in namespaces
            if not matches_any_glob(name_of(namespace), SYSTEM_NAMESPACES)
            for evaluator in self._evaluators
        )
        if all(type_.namespaced for type_ in self._bound_kinds) and not is_bound:
            return "it matches none of the namespaces that it binds"
        return ""

    def gaps(self) -> Iterator[str]:
        """The resources that the policy names but does not check here."""
        named = [
            (name, rule.but(resources=[name]))
            for rule in self._rules
            if "*" not in rule.resources
            for name in rule.resources
        ]
        unknown = {name for name, _ in named} - {
            name
            for name, rule in named
            if any(covers(rule, type_, None) for type_ in self._served_kinds)
        }
        if unknown:
            yield f"not served here: {some(sorted(unknown))}"
        # A policy that matches most kinds uses a wildcard, and so has not named these.
        if len(self._matched_kinds) >= len(self._served_kinds) / 2:
            return
        if unbound := {
            type_.plural for type_ in self._matched_kinds if type_ not in self._bound_kinds
        }:
            yield f"in no namespace, and so not judged: {some(sorted(unbound))}"

    def why_not_audited(self) -> str:
        if not self._program.audited:
            return "it is not audited, as it asks"
        if self._program.policy.mentions("request.userInfo", "authorizer"):
            return "it is not audited, since it depends on who asks"
        if not any({"CREATE", "*"} & {*rule.operations} for rule in self._rules):
            return "it is not audited, since it is not about creating"
        return ""

    def to_audit(self, listable: Collection[ServedKind]) -> list[ServedKind]:
        """The kinds that the audit must list, each in its preferred version."""
        found = {
            (type_.group, type_.plural): type_
            for type_ in reversed(self._bound_kinds)
            if type_ in listable and self._evaluators[0].concerns(type_, "CREATE")
        }
        return [*found.values()]
