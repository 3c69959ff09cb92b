"""Translates a Gatekeeper constraint and its template into a Program. No I/O.

The hub calls it before it hands a constraint to clusters, and the CLI for tests and previews. A
Program is Tenantry's one form for a policy, whatever it was written as: the spec of a
ValidatingAdmissionPolicy, with Rego beside it if need be. The template gives the rule. Its CEL is
used if it has any, since that runs in the API server, and otherwise its Rego. The constraint gives
the parameters, the action and the match.

Gatekeeper matches kinds, but Kubernetes matches resources, and a kind's plural is known only where
it is served. So the resource rule takes whole API groups, and match conditions narrow it down:

    match: {kinds: [{apiGroups: [apps], kinds: [Deployment]}]}

    resourceRules:    [{apiGroups: [apps], resources: ["*", ...]}]
    matchConditions:  request.kind.group == 'apps' && request.kind.kind == 'Deployment'

The selectors and the scope carry over as they are.
"""

from typing import Literal

from admission.cel.logic import TRUE, all_of, any_of, as_bool, negated
from admission.cel.requests import IN_NO_NAMESPACE, NAME, NAMESPACE, is_one_of, match_conditions
from admission.kinds.constraint import Constraint, Match
from admission.kinds.inventory import CONFIG_KEY, Config, ConfigSpec, SyncSet
from admission.kinds.native import Action, MatchConstraints, Named, NativePolicy, Operation, Rule
from admission.kinds.plan import KindName, Program, Rego
from admission.kinds.template import ConstraintTemplate
from federation.model.resource import Views
from federation.model.selectors import LabelSelector

_ACTIONS: dict[str, Action] = {"deny": "Deny", "warn": "Warn", "dryrun": "Audit"}
_PROCESSES: tuple[Literal["webhook", "audit", "sync"], ...] = ("webhook", "audit", "sync")
"""The parts of Gatekeeper from which its Config can exclude namespaces."""
_SUBRESOURCES = (
    *(f"pods/{name}" for name in ("ephemeralcontainers", "resize", "eviction", "binding")),
    *(f"pods/{name}" for name in ("exec", "attach", "portforward")),
    "services/status",
    "*/scale",
)
"""The subresources that Gatekeeper's own webhook is called for."""


def program_of(
    constraint: Constraint, template: ConstraintTemplate, views: Views, *, prefer_rego: bool = False
) -> Program:
    spec, modules = constraint.spec, template.modules
    native = None if prefer_rego and modules else template.native
    matching = _match_constraints(
        spec.match, template.spec.targets[0].operations or ["CREATE", "UPDATE"]
    )
    policy = native or NativePolicy(match_constraints=matching)
    config = found.spec if (found := views.view(Config).get(*CONFIG_KEY)) else ConfigSpec()
    rego = None
    if modules and not native:
        synced = _inventory_kinds(config, template, views) if modules.uses_inventory else []
        rego = Rego(modules=modules, parameters=spec.parameters or {}, inventory=synced)
    # Kubernetes takes has() on null to be false, but the audit's CEL engine fails on it. So absent
    # parameters become an empty map, unless the template itself tests for null.
    tests_for_null = "params == null" in str(native) or "params != null" in str(native)
    parameters = {} if spec.parameters is None and not tests_for_null else spec.parameters
    at_admission = spec.actions_at("validation.gatekeeper.sh", "vap.k8s.io")
    program = Program(
        policy=policy.but(
            match_constraints=matching,
            match_conditions=[*_match_conditions_for(spec.match), *policy.match_conditions],
            failure_policy=constraint.failure_policy or policy.failure_policy,
        ),
        rego=rego,
        action=next((action for word, action in _ACTIONS.items() if word in at_admission), None),
        audited=bool(spec.actions_at("audit.gatekeeper.sh")),
        unwatched={process: names for process in _PROCESSES if (names := config.excluded(process))},
        tenants=constraint.tenants,
        clusters=constraint.clusters,
        params={"spec": {"parameters": parameters}} if native else {},
    )
    # Valid parts can add up to an invalid whole, which could not be read back once it was stored.
    return Program.model_validate(program.document())


def _inventory_kinds(
    config: ConfigSpec, template: ConstraintTemplate, views: Views
) -> list[KindName]:
    """The kinds that Rego is to find in data.inventory."""
    in_sets = (kind for sync_set in views.view(SyncSet).list() for kind in sync_set.spec.gvks)
    return sorted({*config.sync.sync_only, *in_sets, *template.needed_kinds()}, key=str)


def _match_constraints(match: Match, operations: list[Operation]) -> MatchConstraints:
    groups = sorted({group for entry in match.kinds for group in entry.api_groups or ["*"]})
    # A subresource may have a kind of another group than its object's.
    is_any = not groups or not {"*", "autoscaling", "policy"}.isdisjoint(groups)
    rule = Rule(
        api_groups=["*"] if is_any else groups,
        api_versions=["*"],
        operations=["*"] if "*" in operations else operations,
        resources=["*", *_SUBRESOURCES],
        scope=match.scope or "*",
    )
    return MatchConstraints(
        resource_rules=[rule],
        namespace_selector=match.namespace_selector or LabelSelector(),
        object_selector=match.label_selector or LabelSelector(),
    )


def _match_conditions_for(match: Match) -> list[Named]:
    kinds = (
        all_of(
            is_one_of("request.kind.group", entry.api_groups or ["*"]),
            is_one_of("request.kind.kind", entry.kinds or ["*"]),
        )
        for entry in match.kinds
    )
    is_excluded = is_one_of(NAMESPACE, match.excluded_namespaces)
    found = {
        "kinds": any_of(*kinds) if match.kinds else TRUE,
        "namespaces": any_of(IN_NO_NAMESPACE, is_one_of(NAMESPACE, match.namespaces or ["*"])),
        "excluded-namespaces": any_of(IN_NO_NAMESPACE, negated(is_excluded)),
        "name": is_one_of(NAME, [match.name or "*"]),
        "source": as_bool(match.source != "Generated"),
    }
    return match_conditions("gatekeeper.sh/", found)
