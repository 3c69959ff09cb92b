"""The GovernancePolicy and GovernanceSettings kinds, by which an admin controls isolation.

To isolate a pod is to throttle, cut off, pause or kill it. A policy on the hub says which
Violations (reports that a pod breaches an SLO) lead to which of those actions. The settings can
pause or rate-limit isolation in all clusters.
"""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field

from federation.cel import engine
from federation.cel.text import names_in
from federation.errors import Cause, suggestion
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Model, OmitEmpty
from federation.model.conditions import ConditionedStatus
from federation.model.names import PrintableName
from federation.model.resource import Column, Kind, Resource, Views
from governance.kinds.rules import Rules
from governance.kinds.violation import Severity, Target
from tenants.kinds.choice import TenantChoice

CEL_VARIABLE = "violation"
"""The name of the violation in a policy's `match.when`."""
SETTINGS = "default"
"""The name of the hub's only GovernanceSettings."""

_SAMPLE_VIOLATION = dict.fromkeys(("slo", "severity", "message", "tenant"), "text") | {
    "value": 1.0,
    "target": dict.fromkeys(Target.model_fields, "text"),
}


class Match(Model):
    """A violation must meet all of these."""

    slo: PrintableName
    severities: Annotated[list[Severity], Field(min_length=1)] | None = None
    """If this is omitted, every severity matches."""
    when: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """CEL on `violation`, which has slo, severity, value, message, tenant and target."""
    tenants: TenantChoice | None = None
    clusters: ClusterChoice | None = None


class GovernanceSpec(Rules):
    """Which violations the policy matches, and what is done about them."""

    match: Match

    @property
    def rules(self) -> Rules:
        return Rules(**{field: getattr(self, field) for field in Rules.model_fields})


class GovernancePolicy(Resource):
    """What is done to a pod that breaches an SLO."""

    kind = Kind(
        "GovernancePolicy",
        "governancepolicies",
        rolled_out=("dryRun", "priority", "match", "actions", "release", "budget", "retryFor"),
        columns=(
            Column("SLO", lambda policy: policy.spec.match.slo),
            Column("Priority", lambda policy: policy.spec.priority),
            Column("Actions", lambda policy: ",".join(step.type for step in policy.spec.actions)),
            Column("Status", lambda policy: policy.status.explanation),
        ),
    )

    spec: GovernanceSpec
    status: ConditionedStatus = Field(default_factory=ConditionedStatus)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if (source := self.spec.match.when) is None:
            return
        try:
            engine.check(source, "bool", (CEL_VARIABLE,))
            _check_types(source)
        except engine.CelError as error:
            yield Cause("spec.match.when", str(error))
        fields = {"": [*_SAMPLE_VIOLATION], "target.": [*Target.model_fields]}
        for parent, known in fields.items():
            prefix = f"{CEL_VARIABLE}.{parent}"
            for name in sorted(names_in(source)):
                field = name.removeprefix(prefix).partition(".")[0]
                if name.startswith(prefix) and field not in known:
                    cause = f"there is no {prefix}{field}{suggestion(field, known)}"
                    yield Cause("spec.match.when", cause)


def _check_types(source: str) -> None:
    """The CEL checker does not know a violation's types, so evaluate the condition on a sample."""
    evaluation = engine.Evaluation({CEL_VARIABLE: _SAMPLE_VIOLATION}, declared=(CEL_VARIABLE,))
    outcome = evaluation.outcome(engine.Expression(source))
    if not isinstance(outcome, bool | engine.CelError):
        raise engine.CelError("must give true or false; compare the value with something")
    if isinstance(outcome, engine.CelError) and outcome.is_type_mismatch:
        raise engine.CelError(f"{outcome}; {CEL_VARIABLE}.value is a number, and the rest is text")


class SettingsSpec(Model):
    """Settings that apply to all policies."""

    paused: OmitEmpty[bool] = False
    """While this is set, no isolation begins or escalates. Releases continue."""
    max_per_minute: Annotated[int, Field(ge=1)] = 60
    """How many isolations may begin in any minute."""


def _check_settings_name(name: str) -> str:
    if name != SETTINGS:
        raise ValueError(f'must be "{SETTINGS}": a hub has one set of these')
    return name


class GovernanceSettings(Resource):
    """The pause switch and the rate limit of pod isolation, for the whole fleet."""

    kind = Kind(
        "GovernanceSettings",
        "governancesettings",
        check_name=_check_settings_name,
        columns=(
            Column("Paused", lambda settings: str(settings.spec.paused)),
            Column("Per Minute", lambda settings: settings.spec.max_per_minute),
        ),
    )

    spec: SettingsSpec = Field(default_factory=SettingsSpec)


def settings_in(views: Views) -> SettingsSpec:
    found = views.view(GovernanceSettings).get(SETTINGS)
    return found.spec if found else SettingsSpec()
