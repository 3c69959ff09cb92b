"""CEL about the request that is being admitted."""

from collections.abc import Collection

from admission.cel.logic import FALSE, all_of, any_of, negated
from federation.cel.text import glob_test, literal
from federation.model.selectors import LabelSelector

NAMESPACE = "request.?namespace.orValue('')"
"""Also of a request on that namespace itself."""
NAME = "request.?name.or(dyn(object == null ? oldObject : object).?metadata.?name).orValue('')"
USER = "request.userInfo.?username.orValue('')"
GROUPS = "request.userInfo.?groups.orValue([])"


def is_one_of(subject: str, patterns: Collection[str], wildcards: str = "*") -> str:
    globs = [each for each in patterns if any(it in each for it in wildcards)]
    plain = [each for each in patterns if each not in globs]
    listed = f"{subject} in {literal(plain)}" if plain else FALSE
    if len(plain) == 1:
        listed = f"{subject} == {literal(plain[0])}"
    return any_of(listed, *(glob_test(subject, each, wildcards) for each in globs))


def is_in_a_group(groups: Collection[str]) -> str:
    return any_of(*(f"{literal(each)} in {GROUPS}" for each in groups))


def has_label(labels: str, key: str, values: Collection[str]) -> str:
    has = f"{literal(key)} in {labels}"
    return all_of(has, is_one_of(f"{labels}[{literal(key)}]", values, "")) if values else has


def is_selected(labels: str, selector: LabelSelector) -> str:
    tests = [has_label(labels, key, [value]) for key, value in selector.match_labels.items()]
    for each in selector.match_expressions:
        found = has_label(labels, each.key, each.values)
        tests.append(found if each.operator in ("In", "Exists") else negated(found))
    return all_of(*tests)
