"""What a policy can judge in one cluster, and why not more. No I/O."""

from collections.abc import Collection, Iterator, Sequence

from admission.kinds.plan import Program
from admission.plan.judge import Judge, ServedKind, covers
from admission.plan.variants import SYSTEM_NAMESPACES, matches_any_glob
from federation.errors import some
from federation.model.base import Document
from sync.kube.objects import name_of


class Reach:
    def __init__(
        self, program: Program, judges: Sequence[Judge], served: Collection[ServedKind]
    ) -> None:
        self._program = program
        self._judges = judges
        self._served = served
        self._rules = program.policy.match_constraints.resource_rules
        self._concerned = [it for it in served if judges and judges[0].concerns(it)]
        self._bound = [
            it
            for it in self._concerned
            if not program.tenants or it.namespaced or it.plural == "namespaces"
        ]

    def idleness(self, namespaces: Collection[Document]) -> str:
        """Why it can match nothing, if that is so."""
        if not self._judges:
            return "none of its tenants is here"
        if not self._concerned:
            return "no kind that it matches is served"
        if not self._bound:
            return "its kinds are in no namespace, and it binds only tenants' namespaces"
        theirs = [it for it in namespaces if not matches_any_glob(name_of(it), SYSTEM_NAMESPACES)]
        is_bound = any(judge.reaches(each) for each in theirs for judge in self._judges)
        if all(it.namespaced for it in self._bound) and not is_bound:
            return "it matches none of the namespaces that it binds"
        return ""

    def gaps(self) -> Iterator[str]:
        """What it names, and yet does not judge."""
        named = [
            (name, rule.but(resources=[name]))
            for rule in self._rules
            if "*" not in rule.resources
            for name in rule.resources
        ]
        unknown = {name for name, _ in named} - {
            name for name, rule in named if any(covers(rule, it, None) for it in self._served)
        }
        if unknown:
            yield f"not served here: {some(sorted(unknown))}"
        # One that matches every kind names none.
        if len(self._concerned) < len(self._served) / 2 and (
            unbound := {it.plural for it in self._concerned if it not in self._bound}
        ):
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
        """One version of each."""
        found = {
            (it.group, it.plural): it
            for it in reversed(self._bound)
            if it in listable and self._judges[0].concerns(it, "CREATE")
        }
        return [*found.values()]
