"""A rule's body: its context, its preconditions, and its pattern, deny or foreach."""

from collections.abc import Collection
from dataclasses import dataclass

from admission.cel.logic import TRUE, all_of, either, given, implies, negated
from admission.errors import Unportable
from admission.kyverno.conditions import Test, tested
from admission.kyverno.expressions import Context
from admission.kyverno.patterns import any_matched, matched
from admission.kyverno.values import Value, choice, for_all, strands_of
from federation.model.base import Document

_OF_A_LOOP = {
    "list",
    "elementScope",
    "context",
    "preconditions",
    "pattern",
    "anyPattern",
    "deny",
    "foreach",
}


@dataclass(frozen=True)
class Checker:
    context: Context
    subject: Value
    """What a pattern is held against."""
    on_error: str
    """Whether a request is admitted when Kyverno would give an error."""

    def with_entries(self, entries: list[Document] | None) -> "Checker":
        context = self.context
        for entry in entries or ():
            require_known(
                entry, {"name", "variable"}, "it needs data from outside the request, through"
            )
            variable = entry["variable"]
            value = context.resolve(variable["value"]) if "value" in variable else None
            if "jmesPath" in variable:
                value = context.query(variable["jmesPath"], value)
            if value is None:
                raise Unportable(f"the variable {entry['name']} has no value")
            if "default" in variable:
                is_usable = all_of(value.sound, value.there)
                value = choice(
                    (is_usable, value.but(there=TRUE, found=TRUE, sound=TRUE)),
                    (TRUE, context.resolve(variable["default"])),
                )
            context = context.adding(
                **{entry["name"]: value.but(sound=all_of(value.sound, value.there), found=TRUE)}
            )
        return Checker(context, self.subject, self.on_error)

    def preconditions(self, written: object) -> Test:
        return tested(written, self.context)

    def admits(self, body: Document) -> str:
        if "deny" in body:
            denial = tested((body["deny"] or {}).get("conditions"), self.context)
            return either(
                denial.defined, given(denial.defined, negated(denial.holds)), self.on_error
            )
        if "pattern" in body:
            return matched(self.subject, body["pattern"], self.context).ok
        if "anyPattern" in body:
            return any_matched(self.subject, body["anyPattern"], self.context)
        if not body.get("foreach"):
            raise Unportable("it has no pattern, anyPattern, deny, foreach or cel")
        return all_of(
            *(
                self._admits_each(loop, is_alone=len(body["foreach"]) == 1)
                for loop in body["foreach"]
            )
        )

    def _admits_each(self, loop: Document, *, is_alone: bool) -> str:
        require_known(loop, _OF_A_LOOP, "a foreach has the unknown field")
        items = self.context.query(loop["list"])
        if items.sound != TRUE and not is_alone:
            raise Unportable("one of several lists can give an error, which the others may hide")

        def admits(item: Value) -> str:
            is_scoped = loop.get("elementScope", item.shape.sort in ("map", "any"))
            context = self.context.adding(element=item)
            inner = Checker(
                context, item if is_scoped else self.subject, self.on_error
            ).with_entries(loop.get("context"))
            # An item whose preconditions give an error is passed over.
            applies = inner.preconditions(loop.get("preconditions"))
            return implies(all_of(applies.defined, applies.holds), inner.admits(loop))

        return either(
            items.sound,
            for_all(strands_of(items, self.context.names, or_itself=True), admits),
            self.on_error,
        )


def require_known(written: Document, known: Collection[str], complaint: str) -> None:
    if unknown := [key for key, value in written.items() if key not in known and value is not None]:
        raise Unportable(f"{complaint} {unknown[0]}")
