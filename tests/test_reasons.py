"""docs/reasons.md lists every reason in the source, and nothing else.

A reason travels in too many ways for a test to follow them all. So every CamelCase string in the
source counts as a reason, wherever it stands, unless it is known to be something else. A word can
be both, such as the phase and the reason `Pending`, so one that is visibly passed as a reason
counts whatever else it is.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path

import pytest

from federation.api.openapi import openapi_document
from tenantry.server.hub import KINDS

ROOT = Path(__file__).parent.parent
PACKAGES = ("admission", "cmd", "federation", "governance", "sync", "tenants", "workloads")
DIALECT = ROOT / "admission/kyverno"
"""Its strings are Kyverno's and Kubernetes' words, unless they are visibly passed as a reason."""

REASON_FIELDS = ("reason", "cause")
WORD = re.compile(r"(?=.*[a-z])(?=.*[A-Z])([A-Z]|\{\})([A-Za-z0-9]|\{\})*")
"""A CamelCase word, with `{}` for each part that is filled in at run time."""

BUILT = {"{}Deleted": {"TenantDeleted", "ClusterDeleted"}}
"""The reasons that each such pattern can give."""

ALSO_REASONS = "AuditOnly Completed NeverReached Released Unknown"
"""Reasons that are also values of other API fields, and are not visibly passed as reasons."""

NOT_REASONS = """
# Types of conditions, and states that are shown but not stored
BudgetValid QuotaGranted Reconciling RolledOut Routing Watching Resolved Waiting
# Kinds of Kubernetes, Cilium, Gatekeeper and Kyverno
APIGroup APIGroupList APIResourceList APIService APIVersions AdmissionReview CSIStorageCapacity
CertificateSigningRequest CiliumClusterwideNetworkPolicy ClusterPolicy ClusterRole
ClusterRoleBinding ConfigMap CustomResourceDefinition DaemonSet DeleteOptions Deployment
EndpointSlice ExecCredential HorizontalPodAutoscaler IngressClass Job Lease LimitRange List {}List
MutatingWebhookConfiguration Namespace NetworkPolicy Node PartialObjectMetadata PersistentVolume
PodAttachOptions PodDisruptionBudget PodExecOptions PodPortForwardOptions PodProxyOptions Policy
PriorityClass ReplicaSet ReplicationController ResourceQuota Role RoleBinding RuntimeClass
SelfSubjectAccessReview SelfSubjectReview SelfSubjectRulesReview Service StatefulSet Status
StorageClass Suite Table TokenRequest ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
ValidatingWebhookConfiguration
# Fields and values in their objects and requests, and in Capsule's
All Always Background Block Disabled Egress {}Endpoints Equal Failure FallbackToLogsOnError
Foreground Generated Gt IfNeeded IfNotPresent Ingress InternalIP JSONPatch LoadBalancer Lt Memory
Metadata NamespaceFinalizersRemaining Never NodePort None NoneOnDryRun NotOlderThan Object OnDelete
OrderedReady Original PodScheduled RuntimeDefault Strict Succeeded Tenants WholeCluster
# Protobuf messages, and etcd's methods
AccessReviewSpec Envelope MapEntry NonResourceAttributes ObjectMeta ObjectMetaMaps Preconditions
ResourceAttributes Review RulesReviewSpec TypeMeta
Compact DeleteRange LeaseGrant LeaseRevoke Put Range Txn
# Names of Python and CEL types
Client DashboardLink Document Endpoint EventRecorder HubService Kind Quantity Rule Semver Storage
Store Views
# HTTP headers, and titles
Accept Authorization Connection Location BearerToken Parameters Pods Tenantry
"""


def _text(node: ast.AST) -> str | None:
    """The string that an expression gives, with `{}` for each part that is not a literal."""
    match node:
        case ast.Constant(str(text)):
            return re.sub(r"%s|\{\w*\}", "{}", text)
        case ast.JoinedStr(parts):
            return "".join(_text(part) or "{}" for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return (_text(left) or "{}") + (_text(right) or "{}")
    return None


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _words(nodes: list[ast.AST]) -> Iterator[str]:
    """The CamelCase strings, except type annotations, schema names and column titles."""
    skipped: set[ast.AST | None] = set()
    for node in nodes:  # A node comes before its children.
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.BinOp():
                if node not in skipped and WORD.fullmatch(text := _text(node) or ""):
                    skipped.update(ast.iter_child_nodes(node))
                    yield text
            case ast.Call(ast.Name("Column"), [title, *_]):
                skipped.add(title)
            case ast.FunctionDef(returns=annotation) | ast.arg(annotation=annotation):
                skipped.add(annotation)
            case ast.Assign([ast.Name("schema_name")], name):
                skipped.add(name)


def _signatures(nodes: list[ast.AST]) -> dict[str, list[list[str]]]:
    """The positional parameters of each function, and the fields of each class, by its name."""
    signatures = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names = [arg.arg for arg in node.args.args if arg.arg not in ("self", "cls")]
            signatures[node.name].append(names)
        elif isinstance(node, ast.ClassDef):
            fields = [line.target for line in node.body if isinstance(line, ast.AnnAssign)]
            signatures[node.name].append([*map(_name, fields)])
    return signatures


def _bindings(nodes: list[ast.AST]) -> dict[str, list[ast.expr]]:
    """The expressions that are given to each variable, field, dictionary key or parameter."""
    signatures, pairs = _signatures(nodes), []
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(map(_name, targets), values, strict=False)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                pairs.append((_name(target), value))
            case ast.keyword(name, value):
                pairs.append((name, value))
            case ast.Dict(keys, values):
                pairs += zip(map(_text, keys), values, strict=True)
            case ast.Call(function, arguments):
                for names in signatures[_name(function)]:
                    pairs += zip(names, arguments, strict=False)
    bindings = defaultdict(list)
    for name, value in pairs:
        bindings[name].append(value)
    return bindings


def _passed_as_reasons(nodes: list[ast.AST]) -> Iterator[str]:
    bindings = _bindings(nodes)
    values = [value for field in REASON_FIELDS for value in bindings[field]]
    while values:
        match values.pop():
            case ast.IfExp(_, first, second):
                values += [first, second]
            case ast.BoolOp(_, choices):
                values += choices
            case ast.Name(name) | ast.Attribute(_, name) if name.isupper():
                values += bindings.pop(name, [])
            case value if WORD.fullmatch(text := _text(value) or ""):
                yield text


@cache
def _api_words() -> tuple[set[str], set[str]]:
    """The values that the API's reason fields allow; and its kinds and other fields' values."""
    reasons, others = set(), {model.kind.name for model in KINDS}

    def collect(schema: object, words: set[str]) -> None:
        if isinstance(schema, dict):
            words.update(schema.get("enum", ()))
            schema = list(schema.values())
        for part in schema if isinstance(schema, list) else ():
            collect(part, words)

    for schema in openapi_document(KINDS)["components"]["schemas"].values():
        for field, value in schema.get("properties", {}).items():
            collect(value, reasons if field in REASON_FIELDS else others)
    return reasons, others


def _listed(text: str) -> set[str]:
    return set(re.sub("#.*", "", text).split())


def _nodes(source: str) -> list[ast.AST]:
    """Names and attributes are most of a tree, and leaving them out saves time."""
    plain = (ast.Name, ast.Attribute, ast.expr_context)
    return [node for node in ast.walk(ast.parse(source)) if not isinstance(node, plain)]


def reasons_in(sources: dict[Path, str]) -> set[str]:
    files = {path: _nodes(source) for path, source in sources.items()}
    words = {word for path in files if DIALECT not in path.parents for word in _words(files[path])}
    enumerated, others = _api_words()
    others = (others - enumerated - _listed(ALSO_REASONS)) | _listed(NOT_REASONS)
    found = (words - others) | set(_passed_as_reasons([*chain(*files.values())]))
    return {reason for word in found for reason in BUILT.get(word, [word])}


@pytest.fixture(scope="module")
def in_source() -> set[str]:
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    return reasons_in({path: path.read_text() for path in paths})


@pytest.fixture(scope="module")
def in_page() -> Counter[str]:
    """How often each word stands in backticks in a column whose title begins with Reason."""
    found = Counter[str]()
    for table in re.findall(r"(?m)(?:^\|.*\n)+", (ROOT / "docs/reasons.md").read_text()):
        for title, *cells in zip(*(row.split("|") for row in table.splitlines()), strict=True):
            if title.startswith(" Reason"):
                found.update(re.findall("`([^`]*)`", "".join(cells)))
    return found


def test_every_reason_in_the_source_is_in_the_page(in_source, in_page):
    missing = sorted(in_source - set(in_page))
    assert not missing, f"add to docs/reasons.md, or else to NOT_REASONS or BUILT: {missing}"


def test_every_reason_in_the_page_is_in_the_source(in_source, in_page):
    stale = sorted(set(in_page) - in_source)
    assert not stale, f"take out of docs/reasons.md, or else add to ALSO_REASONS: {stale}"


def test_each_reason_has_one_row(in_page):
    assert [reason for reason, rows in in_page.items() if rows > 1] == []


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('Error("no", reason="Planted")', "Planted"),
        ('wrapper("Planted", "no")', "Planted"),
        ('PLANTED = "Planted"', "Planted"),
        ('Why = Literal["Planted"]', "Planted"),
        ('def why(): return "Planted" if late else None', "Planted"),
        ('WHY = {1: ("Planted", "no")}', "Planted"),
        ('why = f"Pod{state}"', "Pod{}"),
        ('why = "Pod" + state', "Pod{}"),
        ('why = "{}Lost".format(kind)', "{}Lost"),
        # Paused is also a phase of a rollout.
        ('Error(reason=other or "Paused")', "Paused"),
        ('code, reason = 400, "Paused" if late else ""', "Paused"),
        ('PAUSED = "Paused"\ndef fail(message, reason): ...\nfail("no", PAUSED)', "Paused"),
        ('class Why:\n  reason: str\nWhy("Paused")', "Paused"),
    ],
)
def test_a_reason_is_found_however_it_is_passed(source, reason):
    assert reasons_in({ROOT / "tenants/planted.py": source}) == {reason}
