"""Translates the `match` and `exclude` of a Kyverno rule into resource rules and CEL.

This is part of `tenantry policy import`. `Unportable` means that the rule cannot be translated. A
method that is named as a test returns CEL source.

A `match` or an `exclude` is a list of filters under `any` or `all`, which are called branches here.
Resource rules can say only which resources and operations are meant. Everything else becomes CEL,
selectors too, since a policy's own selectors would apply to every branch alike:

    {resources: {kinds: [Pod], namespaces: [prod]}}

    resourceRules:  [{apiGroups: [""], resources: [pods, ...]}]
    CEL:            request.?namespace.orValue('') == 'prod'

The plural of a custom kind is not known without a cluster. Its rule takes every resource, and a
match condition tests the kind.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from admission.cel.logic import TRUE, all_of, any_of, exists
from admission.cel.requests import GROUPS, NAMESPACE, USER, has_label, is_one_of, is_selected
from admission.errors import Unportable
from admission.kinds.native import Rule
from admission.kyverno.shapes import ANY, Shape, shape_of_kind
from admission.plan.builtin_kinds import BUILT_IN, CONNECTIONS
from admission.plan.evaluator import ServedKind
from federation.cel.text import glob_test, literal
from federation.errors import quoted
from federation.model.base import Document
from federation.model.selectors import LabelSelector

CONTROLLERS = (
    "DaemonSet",
    "Deployment",
    "Job",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "CronJob",
)
"""The kinds to which Kyverno extends a rule about Pods, which it calls autogen."""
OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")

_VERSION = re.compile(r"v[0-9]+((alpha|beta)[0-9]+)?|\*")
_NAMESPACE_LABELS = "(namespaceObject == null ? {} : namespaceObject.metadata.?labels.orValue({}))"
_RESOURCE_FIELDS = {
    "kinds",
    "operations",
    "name",
    "names",
    "namespaces",
    "annotations",
    "selector",
    "namespaceSelector",
}


@dataclass(frozen=True)
class KindPattern:
    """An entry of `kinds`, written as `[group/][version/]Kind[/subresource]`."""

    kind: str
    group: str = "*"
    version: str = "*"
    subresource: str = ""

    @classmethod
    def parse(cls, text: str) -> "KindPattern":
        *steps, last = text.split("/")
        steps += last.split(".", 1)
        follows_a_kind = len(steps) > 1 and not _VERSION.fullmatch(steps[-2])
        subresource = steps.pop() if len(steps) == 4 or follows_a_kind or text == "*/*" else ""
        if len(steps) > 3 or not all(steps):
            raise Unportable(f"{quoted(text)} is not a kind")
        group, version, kind = ["*"] * (3 - len(steps)) + steps
        if kind in CONNECTIONS.values():
            kind, subresource = "Pod", BUILT_IN[kind].subresource
        return cls(kind, group, version, subresource)

    @property
    def built_in(self) -> ServedKind | None:
        known = BUILT_IN.get(self.kind)
        return known if known and self.group in ("*", known.group) else None

    @property
    def shape(self) -> Shape:
        known = self.built_in
        is_whole = self.subresource in ("", "status", "ephemeralcontainers")
        return shape_of_kind(known.api_version, self.kind) if known and is_whole else ANY

    def rule(self, operations: Collection[str]) -> Rule | None:
        known, connects = self.built_in, self.subresource in CONNECTIONS
        if self.subresource and not known and self.kind != "*":
            kind = f"{self.kind}/{self.subresource}"
            raise Unportable(f"the resource of {kind} is known only to a cluster")
        suitable = (name for name in OPERATIONS if (name == "CONNECT") == connects)
        possible = [name for name in suitable if name in operations]
        resources = ["/".join(filter(None, [known.plural if known else "*", self.subresource]))]
        resources += ["pods/ephemeralcontainers"] * (resources == ["pods"] and "UPDATE" in possible)
        group, version = (part if "*" not in part else "*" for part in (self.group, self.version))
        fields = {"apiGroups": [known.group if known else group], "apiVersions": [version]}
        fields |= {"operations": possible, "resources": resources}
        return Rule.model_validate(fields) if possible else None

    def test(self) -> str:
        if (known := self.built_in) and self.subresource:
            where = glob_test("request.?subResource.orValue('')", self.subresource)
            return all_of(f"request.resource.resource == {literal(known.plural)}", where)
        globs = {"kind": self.kind, "group": self.group, "version": self.version}
        return all_of(*(glob_test(f"request.kind.{part}", glob) for part, glob in globs.items()))


@dataclass(frozen=True)
class Branch:
    """One filter of a match or an exclude."""

    kinds: tuple[KindPattern, ...]
    resources: Document
    subjects: list[Document]

    @property
    def operations(self) -> Sequence[str]:
        return self.resources.get("operations") or OPERATIONS

    def with_controllers(self, controllers: Sequence[str]) -> "Branch":
        more = map(KindPattern, controllers if self.is_for_pods else ())
        return replace(self, kinds=(*self.kinds, *more))

    @property
    def is_for_pods(self) -> bool:
        return any((pattern.kind, pattern.subresource) == ("Pod", "") for pattern in self.kinds)

    @property
    def allows_autogen(self) -> bool:
        is_narrowed = self.resources.keys() & {"name", "names", "selector", "annotations"}
        return not is_narrowed and not (self.is_for_pods and len(self.kinds) > 1)

    def type_test(self) -> str:
        operations = self.resources.get("operations")
        kinds = any_of(*(pattern.test() for pattern in self.kinds)) if self.kinds else TRUE
        return all_of(kinds, is_one_of("request.operation", operations) if operations else TRUE)

    def other_tests(self, resource: str) -> str:
        """CEL for all but the kind and the operation. `resource` is the CEL for the object."""
        stated, metadata = self.resources, f"{resource}.?metadata"
        name = f"{metadata}.?name.or({metadata}.?generateName).orValue('')"
        annotations = f"{metadata}.?annotations.orValue({{}})"
        tests = [
            is_one_of(name, stated.get("names") or ["*"], "*?"),
            glob_test(name, stated.get("name") or "*"),
            is_one_of(NAMESPACE, stated.get("namespaces") or ["*"], "*?"),
            _selector_test({"matchLabels": stated.get("annotations")}, annotations),
            _selector_test(stated.get("selector") or {}, f"{metadata}.?labels.orValue({{}})"),
            any_of(*map(_subject_test, self.subjects)) if self.subjects else TRUE,
        ]
        if "namespaceSelector" in stated:
            is_in_namespace = _selector_test(stated["namespaceSelector"], _NAMESPACE_LABELS)
            tests += ["request.kind.kind != 'Namespace'", is_in_namespace]
        return all_of(*tests)


@dataclass(frozen=True)
class Filters:
    """A whole `match` or `exclude`. One branch must hold or, with `needs_all`, every one."""

    branches: tuple[Branch, ...]
    needs_all: bool

    @classmethod
    def parse(cls, written: Document | None) -> "Filters":
        written = written or {}
        listed = written.get("any") or written.get("all") or [written] * bool(written)
        needs_all = not written.get("any") and len(listed) > 1
        return cls(tuple(map(_parse_branch, listed)), needs_all)

    def with_controllers(self, controllers: Sequence[str]) -> "Filters":
        extended = (branch.with_controllers(controllers) for branch in self.branches)
        return replace(self, branches=tuple(extended))

    @property
    def kinds(self) -> list[KindPattern]:
        return [kind for branch in self.branches for kind in branch.kinds]

    def rules(self, operations: Collection[str]) -> list[Rule]:
        merged: dict[str, Rule] = {}
        for branch in self.branches:
            for kind in branch.kinds or (() if self.needs_all else [KindPattern("*")]):
                if rule := kind.rule({*operations} & {*branch.operations}):
                    is_wildcard = "*" in rule.resources
                    key = str((rule.api_groups, rule.api_versions, rule.operations, is_wildcard))
                    before = merged.get(key, rule).resources
                    merged[key] = rule.but(resources=[*dict.fromkeys(before + rule.resources)])
        return [*merged.values()]

    def kind_test(self) -> str:
        """CEL that tests the kind where the resource rules cannot, as for a custom kind."""
        takes_any_kind = not all(branch.kinds for branch in self.branches)
        is_covered = takes_any_kind or all(pattern.built_in for pattern in self.kinds)
        return TRUE if is_covered else any_of(*(pattern.test() for pattern in self.kinds))

    def test(self, resource: str, *, beyond_the_rules: bool = False) -> str:
        """CEL for the filters. `beyond_the_rules` omits what the resource rules already ensure."""
        others = [branch.other_tests(resource) for branch in self.branches]
        pairs = [*zip(self.branches, others, strict=True)]
        are_alike = len({(other, *branch.operations) for branch, other in pairs}) == 1
        if beyond_the_rules and are_alike and not self.needs_all:
            return others[0]
        tests = (all_of(branch.type_test(), other) for branch, other in pairs)
        return (all_of if self.needs_all else any_of)(*tests)


def _parse_branch(written: Document) -> Branch:
    if asked := written.keys() & {"roles", "clusterRoles"}:
        raise Unportable(f"it matches on {min(asked)}, and CEL cannot look up a user's bindings")
    stated = written.get("resources") or {}
    resources = {key: value for key, value in stated.items() if value is not None}
    unknown = (written.keys() - {"resources", "subjects"}) | (resources.keys() - _RESOURCE_FIELDS)
    if unknown:
        raise Unportable(f"it matches on the unknown field {min(unknown)}")
    kinds = tuple(map(KindPattern.parse, resources.get("kinds", ())))
    return Branch(kinds, resources, written.get("subjects") or [])


def _selector_test(written: Document, labels: str) -> str:
    expressions = {"matchExpressions": written.get("matchExpressions") or []}
    tests = [is_selected(labels, LabelSelector.model_validate(expressions))]
    for key, value in (written.get("matchLabels") or {}).items():
        if re.search("[*?]", key + value):
            is_match = all_of(glob_test("key", key), glob_test(f"{labels}[key]", value))
            tests.append(exists(labels, "key", is_match))
        else:
            tests.append(has_label(labels, key, [value]))
    return all_of(*tests)


def _subject_test(subject: Document) -> str:
    name = subject["name"]
    if subject["kind"] == "Group":
        return exists(GROUPS, "it", glob_test("it", name))
    if subject["kind"] == "ServiceAccount":
        name = f"system:serviceaccount:{subject.get('namespace', '')}:{name}"
    return glob_test(USER, name)
