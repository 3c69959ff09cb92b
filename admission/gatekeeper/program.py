"""From a constraint and its template to a program. No I/O."""

from typing import Literal

from admission.cel.logic import TRUE, all_of, any_of, negated
from admission.cel.requests import NAME, NAMESPACE, is_one_of
from admission.kinds.constraint import Constraint, Match
from admission.kinds.inventory import CONFIG_KEY, Config, ConfigSpec, SyncSet
from admission.kinds.native import Action, MatchConstraints, Named, NativePolicy, Operation, Rule
from admission.kinds.plan import KindName, Program, Rego
from admission.kinds.template import ConstraintTemplate
from federation.model.resource import Views
from federation.model.selectors import LabelSelector

_ACTIONS: dict[str, Action] = {"deny": "Deny", "warn": "Warn", "dryrun": "Audit"}
_PROCESSES: tuple[Literal["webhook", "audit", "sync"], ...] = ("webhook", "audit", "sync")
_SUBRESOURCES = (
    *(f"pods/{it}" for it in ("ephemeralcontainers", "resize", "eviction", "binding")),
    *(f"pods/{it}" for it in ("exec", "attach", "portforward")),
    "services/status",
    "*/scale",
)
"""Those that Gatekeeper's own webhook is asked about."""


def program_of(
    constraint: Constraint, template: ConstraintTemplate, views: Views, *, prefer_rego: bool = False
) -> Program:
    spec, modules = constraint.spec, template.modules
    native = None if prefer_rego and modules else template.native
    matching = _constraints(spec.match, template.spec.targets[0].operations or ["CREATE", "UPDATE"])
    policy = native or NativePolicy(match_constraints=matching)
    config = found.spec if (found := views.view(Config).get(*CONFIG_KEY)) else ConfigSpec()
    rego = None
    if modules and not native:
        synced = _synced(config, template, views) if modules.uses_inventory else []
        rego = Rego(modules=modules, parameters=spec.parameters or {}, inventory=synced)
    # Kubernetes takes has() on null to be false, where our own runtime fails.
    absent: object = (
        None if "params == null" in str(native) or "params != null" in str(native) else {}
    )
    parameters = absent if spec.parameters is None else spec.parameters
    at_admission = spec.actions_at("validation.gatekeeper.sh", "vap.k8s.io")
    program = Program(
        policy=policy.but(
            match_constraints=matching,
            match_conditions=[*_conditions(spec.match), *policy.match_conditions],
            failure_policy=constraint.failure_policy or policy.failure_policy,
        ),
        rego=rego,
        action=next((it for word, it in _ACTIONS.items() if word in at_admission), None),
        audited=bool(spec.actions_at("audit.gatekeeper.sh")),
        unwatched={it: names for it in _PROCESSES if (names := _excluded(config, it))},
        tenants=constraint.tenants,
        clusters=constraint.clusters,
        params={"spec": {"parameters": parameters}} if native else {},
    )
    # Parts that are valid may not be so together, and what is stored must be readable.
    return Program.model_validate(program.document())


def _excluded(config: ConfigSpec, process: str) -> list[str]:
    chosen = (it for it in config.match if not {"*", process}.isdisjoint(it.processes))
    return [name for each in chosen for name in each.excluded_namespaces]


def _synced(config: ConfigSpec, template: ConstraintTemplate, views: Views) -> list[KindName]:
    in_sets = (kind for each in views.view(SyncSet).list() for kind in each.spec.gvks)
    return sorted({*config.sync.sync_only, *in_sets, *template.needed_kinds()}, key=str)


def _constraints(match: Match, operations: list[Operation]) -> MatchConstraints:
    """Any resource of those groups, since a kind's plural is known only where it is served."""
    groups = sorted({group for each in match.kinds for group in each.api_groups or ["*"]})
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


def _conditions(match: Match) -> list[Named]:
    kinds = (
        all_of(
            is_one_of("request.kind.group", it.api_groups or ["*"]),
            is_one_of("request.kind.kind", it.kinds or ["*"]),
        )
        for it in match.kinds
    )
    nowhere = f"{NAMESPACE} == ''"
    found = {
        "kinds": any_of(*kinds) if match.kinds else TRUE,
        "namespaces": any_of(nowhere, is_one_of(NAMESPACE, match.namespaces or ["*"])),
        "excluded-namespaces": any_of(
            nowhere, negated(is_one_of(NAMESPACE, match.excluded_namespaces))
        ),
        "name": is_one_of(NAME, [match.name or "*"]),
        "source": str(match.source != "Generated").lower(),
    }
    return [
        Named(name=f"gatekeeper.sh/{name}", expression=it)
        for name, it in found.items()
        if it != TRUE
    ]
