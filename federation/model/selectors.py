"""Label selectors, as objects and as query strings, and field selectors."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from federation.errors import quoted
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.names import Labels, LabelValue, QualifiedName, label_value, qualified_name

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]

_KEY = r"(?P<key>[^\s!=(),]+)"
_PRESENCE = re.compile(rf"(?P<negated>!?)\s*{_KEY}")
_EQUALITY = re.compile(rf"{_KEY}\s*(?P<operator>!=|==|=)\s*(?P<values>[^\s!=(),]*)")
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?P<values>[^()]*)\)")
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_FIELD_TERM = re.compile(r"(?P<key>[^!=]+)(?P<operator>!=|==|=)(?P<value>.*)", re.DOTALL)
_UP_TO_A_COMMA = re.compile(r"(?:\\.|[^,])+", re.DOTALL)


class Requirement(Model):
    """One condition on a label."""

    key: QualifiedName
    """The label to test."""
    operator: Operator
    """How the label relates to the values."""
    values: OmitEmpty[list[LabelValue]] = []
    """Required for In and NotIn; not allowed otherwise."""

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        takes_values = self.operator in ("In", "NotIn")
        if takes_values != bool(self.values):
            needs = "at least one value" if takes_values else "no values"
            raise FieldError("values", message=f"operator {self.operator} takes {needs}")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    """Selects what meets every condition. An empty selector selects everything."""

    match_labels: OmitEmpty[Labels] = {}
    """Labels that must be present with these values."""
    match_expressions: OmitEmpty[list[Requirement]] = []
    """Further conditions."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the query form, such as `env=prod,tier in (web, db),!legacy`."""
        terms = _COMMA_OUTSIDE_PARENTHESES.split(text) if text.strip() else []
        return cls(match_expressions=[_parse_requirement(term.strip()) for term in terms])


def _parse_requirement(term: str) -> Requirement:
    operator: Operator
    if match := _PRESENCE.fullmatch(term):
        operator = "DoesNotExist" if match["negated"] else "Exists"
        return Requirement(key=qualified_name(match["key"]), operator=operator)
    if match := _EQUALITY.fullmatch(term) or _MEMBERSHIP.fullmatch(term):
        operator = "NotIn" if match["operator"] in ("!=", "notin") else "In"
        values = [label_value(value.strip()) for value in match["values"].split(",")]
        return Requirement(key=qualified_name(match["key"]), operator=operator, values=values)
    raise ValueError(
        f"{quoted(term)} is not a requirement; "
        "write key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)"
    )


@dataclass(frozen=True)
class FieldSelector:
    """Equalities and inequalities over the few fields that a kind indexes."""

    terms: tuple[tuple[str, str, bool], ...] = ()
    """Each is a field, a value, and whether the two must be equal."""

    def matches(self, fields: Mapping[str, str]) -> bool:
        return all((fields[key] == value) == equal for key, value, equal in self.terms)

    @classmethod
    def parse(cls, text: str, supported: Collection[str]) -> Self:
        terms = []
        for term in _UP_TO_A_COMMA.findall(text):
            match = _FIELD_TERM.fullmatch(term)
            if match is None:
                raise ValueError(f"{quoted(term)} is neither field=value nor field!=value")
            key = match["key"].strip()
            if key not in supported:
                raise ValueError(f"cannot select by {quoted(key)}; use {', '.join(supported)}")
            value = re.sub(r"\\([\\,=])", r"\1", match["value"].strip())
            terms.append((key, value, match["operator"] != "!="))
        return cls(tuple(terms))


def field_selector(equalities: Mapping[str, str | None]) -> str:
    """A fieldSelector query parameter that requires each value which is not None."""
    stated = ((key, value) for key, value in equalities.items() if value is not None)
    return ",".join(f"{key}=" + re.sub(r"([\\,=])", r"\\\1", value) for key, value in stated)
