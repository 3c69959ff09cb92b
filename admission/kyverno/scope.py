"""What Kyverno gives a rule implicitly: its variables, its pod controllers and its operations.

This is part of `tenantry policy import`. A `Value` stands for data that exists only at admission:
it holds the CEL that will give the data, and its type (`shape`). A `glob_free` value can never hold
a wildcard. In the request, `present` and `found` are both CEL for whether a field exists.

A rule about Pods also applies to Deployments, Jobs and the like, which Kyverno calls autogen. The
operations follow from the rule's body and from its preconditions. A precondition about nothing but
the operation is evaluated here for each operation, and so leaves no CEL behind:

    {key: "{{ request.operation }}", operator: Equals, value: CREATE}

becomes `operations: [CREATE]` in the resource rule.
"""

from typing import Any

from admission.cel.logic import FALSE, TRUE
from admission.cel.requests import NAMESPACE, USER
from admission.errors import Unportable
from admission.kyverno.conditions import sections, translate_conditions
from admission.kyverno.expressions import WHOLE_OBJECT, Context
from admission.kyverno.selection import CONTROLLERS, OPERATIONS, Filters
from admission.kyverno.shapes import BOOL, STRING, Shape, shape
from admission.kyverno.values import LoopNames, Value, constant
from federation.cel.text import literal
from federation.model.base import Document
from federation.model.paths import lookup

_AUTOGEN = "pod-policies.kyverno.io/autogen-controllers"
_ACCOUNT_PREFIX = "system:serviceaccount:"


def builtin_variables(new: Value, whole: Value, old: Value) -> dict[str, Value]:
    """The variables that Kyverno gives every rule.

    Under autogen, `new` and `old` have the spec and metadata of the pod template. `whole` is always
    the request's own object.
    """

    def optional(name: str, type_: Shape = STRING, **more: Any) -> Value:
        has = f"has(request.{name})"
        return Value(f"request.{name}", type_, present=has, found=has, **more)

    request = {
        "object": new,
        WHOLE_OBJECT: whole,
        "oldObject": old,
        "operation": Value("request.operation", STRING, glob_free=True),
        "name": optional("name"),
        "namespace": Value(NAMESPACE, STRING, glob_free=True),
        "subResource": optional("subResource", glob_free=True),
        "dryRun": optional("dryRun", BOOL),
        "userInfo": Value("request.userInfo", shape("V1UserInfo")),
        "kind": Value("request.kind", shape("dict[str, str]")),
        "resource": Value("request.resource", shape("dict[str, str]")),
    }
    account = f"{USER}.startsWith({literal(_ACCOUNT_PREFIX)}) ? {USER}.split(':')[{{}}] : ''"
    return {
        "request": Value(members=request),
        "serviceAccountNamespace": Value(account.format(2), STRING, glob_free=True),
        "serviceAccountName": Value(account.format(3), STRING, glob_free=True),
    }


def autogen_controllers(policy: Document) -> list[str]:
    """The kinds to which autogen extends the policy.

    There are none if any rule matches by name, selector or annotation, or on Pods with other kinds.
    """
    filters = (
        Filters.parse(_without_roles(rule.get(field)))
        for rule in policy["spec"]["rules"]
        for field in ("match", "exclude")
    )
    if not all(branch.allows_autogen for filters in filters for branch in filters.branches):
        return []
    asked = lookup(policy, ("metadata", "annotations", _AUTOGEN)) or "all"
    return [kind for kind in CONTROLLERS if asked == "all" or kind in asked.split(",")]


def _without_roles(written: Any) -> Any:
    if isinstance(written, dict):
        kept = (key for key in written if key not in ("roles", "clusterRoles"))
        return {key: _without_roles(written[key]) for key in kept}
    return [*map(_without_roles, written)] if isinstance(written, list) else written


def operations_of(rule: Document) -> tuple[list[str], Any]:
    """The operations that a rule can refuse, and the preconditions that are still to be tested."""
    validate = rule["validate"]
    covers_delete = (
        "deny" in validate
        or "oldObject" in str(validate.get("foreach"))
        or ("cel" in validate and "DELETE" in str(rule["match"]))
    )
    operations = [operation for operation in OPERATIONS if operation != "DELETE" or covers_delete]
    any_, all_ = sections(rule.get("preconditions"))
    if any_ and len(any_) == 1:
        all_, any_ = any_ + all_, None
    rest = []
    for condition in all_:
        try:
            verdicts = {operation: _holds_for(operation, condition) for operation in operations}
        except Unportable:
            verdicts = {"": "it is about more than the operation"}
        if set(verdicts.values()) <= {TRUE, FALSE}:
            operations = [operation for operation in operations if verdicts[operation] == TRUE]
        else:
            rest.append(condition)
    return operations, {"any": any_, "all": rest}


def _holds_for(operation: str, condition: Document) -> str:
    request = Value(members={"operation": constant(operation)})
    return translate_conditions([condition], Context({"request": request}, LoopNames())).holds
