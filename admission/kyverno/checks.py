"""Translates the body of a Kyverno rule into CEL that is true if the request is admitted.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). Its `present`, `found` and `valid`
are CEL for whether it is not null, no key was missing, and no function failed. `Unportable` means
that the rule cannot be translated.

A body is a `pattern`, an `anyPattern`, a `deny` with conditions, or a `foreach` that holds another
body for each item of a list. A rule and a `foreach` can each add variables in their `context`.

    foreach: [{list: request.object.spec.containers, pattern: {image: "!*:latest"}}]

becomes, apart from the tests that the fields exist:

    object.spec.containers.all(container, !container.image.endsWith(':latest'))

Where Kyverno would give an error, as for a missing key, the CEL gives what the failure policy says.
"""

from collections.abc import Collection
from dataclasses import dataclass

from admission.cel.logic import TRUE, all_of, assuming, if_else, implies, negated
from admission.errors import Unportable
from admission.kyverno.conditions import translate_conditions
from admission.kyverno.expressions import Context
from admission.kyverno.lists import for_all, items_of
from admission.kyverno.patterns import any_matched, matched
from admission.kyverno.values import Value, choice
from federation.model.base import Document

_FOREACH_FIELDS = {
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
class BodyTranslator:
    context: Context
    subject: Value
    """The value that a pattern is matched against."""
    on_error: str
    """CEL for whether a request is admitted when Kyverno would give an error."""

    def with_entries(self, entries: list[Document] | None) -> "BodyTranslator":
        """A translator that also knows the variables of a `context` list."""
        context = self.context
        for entry in entries or ():
            message = "it needs data from outside the request, through"
            require_known(entry, {"name", "variable"}, message)
            variable = entry["variable"]
            value = context.resolve(variable["value"]) if "value" in variable else None
            if "jmesPath" in variable:
                value = context.query(variable["jmesPath"], value)
            if value is None:
                raise Unportable(f"the variable {entry['name']} has no value")
            if "default" in variable:
                is_usable = all_of(value.valid, value.present)
                usable = value.but(present=TRUE, found=TRUE, valid=TRUE)
                value = choice((is_usable, usable), (TRUE, context.resolve(variable["default"])))
            value = value.but(valid=all_of(value.valid, value.present), found=TRUE)
            context = context.adding(**{entry["name"]: value})
        return BodyTranslator(context, self.subject, self.on_error)

    def admits(self, body: Document) -> str:
        """CEL that is true if the body admits the request."""
        if "deny" in body:
            denial = translate_conditions((body["deny"] or {}).get("conditions"), self.context)
            is_admitted = assuming(denial.defined, negated(denial.holds))
            return if_else(denial.defined, is_admitted, self.on_error)
        if "pattern" in body:
            return matched(self.subject, body["pattern"], self.context).ok
        if "anyPattern" in body:
            return any_matched(self.subject, body["anyPattern"], self.context)
        if not (loops := body.get("foreach")):
            raise Unportable("it has no pattern, anyPattern, deny, foreach or cel")
        return all_of(*(self._admits_each(loop, is_alone=len(loops) == 1) for loop in loops))

    def _admits_each(self, loop: Document, *, is_alone: bool) -> str:
        require_known(loop, _FOREACH_FIELDS, "a foreach has the unknown field")
        items = self.context.query(loop["list"])
        if items.valid != TRUE and not is_alone:
            raise Unportable("one of several lists can give an error, which the others may hide")

        def admits(item: Value) -> str:
            is_scoped = loop.get("elementScope", item.shape.type in ("map", "any"))
            context = self.context.adding(element=item)
            inner = BodyTranslator(context, item if is_scoped else self.subject, self.on_error)
            inner = inner.with_entries(loop.get("context"))
            # An item whose preconditions give an error is skipped, as in Kyverno.
            applies = translate_conditions(loop.get("preconditions"), inner.context)
            return implies(all_of(applies.defined, applies.holds), inner.admits(loop))

        all_admitted = for_all(items_of(items, self.context.names, or_itself=True), admits)
        return if_else(items.valid, all_admitted, self.on_error)


def require_known(written: Document, known: Collection[str], message: str) -> None:
    """Raise `Unportable` for the first unknown field. Its name is appended to `message`."""
    if unknown := [key for key, value in written.items() if key not in known and value is not None]:
        raise Unportable(f"{message} {unknown[0]}")
