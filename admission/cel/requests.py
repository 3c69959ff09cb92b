"""CEL text that tests the request being admitted: its namespace, name, user and labels.

Policies are given their match conditions with these: for a Gatekeeper or Kyverno `match`, for
exemptions, and to leave out system namespaces. Nothing is evaluated here. The parameters `subject`
and `labels` are CEL source too.
"""

from collections.abc import Collection

from admission.cel.logic import FALSE, TRUE, all_of, any_of, negated
from admission.kinds.native import Named
from federation.cel.text import glob_test, literal
from federation.model.selectors import LabelSelector

NAMESPACE = "request.?namespace.orValue('')"
"""For a request on a Namespace, this is the name of that Namespace."""
IN_NO_NAMESPACE = f"{NAMESPACE} == ''"
NAME = "request.?name.or(dyn(object == null ? oldObject : object).?metadata.?name).orValue('')"
USER = "request.userInfo.?username.orValue('')"
GROUPS = "request.userInfo.?groups.orValue([])"


def is_one_of(subject: str, patterns: Collection[str], wildcards: str = "*") -> str:
    """CEL that tests `subject` against patterns, in which only `wildcards` are special."""
    globs = [pattern for pattern in patterns if any(wildcard in pattern for wildcard in wildcards)]
    plain = [pattern for pattern in patterns if pattern not in globs]
    listed = f"{subject} in {literal(plain)}" if plain else FALSE
    if len(plain) == 1:
        listed = f"{subject} == {literal(plain[0])}"
    return any_of(listed, *(glob_test(subject, glob, wildcards) for glob in globs))


def match_conditions(prefix: str, tests: dict[str, str]) -> list[Named]:
    """A match condition for each named test, unless that test is always true."""
    return [Named(name=prefix + name, expression=cel) for name, cel in tests.items() if cel != TRUE]


def is_in_a_group(groups: Collection[str]) -> str:
    return any_of(*(f"{literal(group)} in {GROUPS}" for group in groups))


def has_label(labels: str, key: str, values: Collection[str]) -> str:
    """CEL for whether the label exists and, if any `values` are given, has one of them."""
    has = f"{literal(key)} in {labels}"
    return all_of(has, is_one_of(f"{labels}[{literal(key)}]", values, "")) if values else has


def is_selected(labels: str, selector: LabelSelector) -> str:
    tests = [has_label(labels, key, [value]) for key, value in selector.match_labels.items()]
    for requirement in selector.match_expressions:
        found = has_label(labels, requirement.key, requirement.values)
        tests.append(found if requirement.operator in ("In", "Exists") else negated(found))
    return all_of(*tests)
