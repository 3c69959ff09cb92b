"""The kinds by which an admin governs: policies, and the settings for the whole fleet."""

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

ROOT = "violation"
SETTINGS = "default"

_SAMPLE = dict.fromkeys(("slo", "severity", "message", "tenant"), "text") | {
    "value": 1.0,
    "target": dict.fromkeys(Target.model_fields, "text"),
}


class Match(Model):
    """A violation must meet all of these."""

    slo: PrintableName
    severities: Annotated[list[Severity], Field(min_length=1)] | None = None
    """All if omitted."""
    when: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """CEL on `violation`, which has slo, severity, value, message, tenant and target."""
    tenants: TenantChoice | None = None
    clusters: ClusterChoice | None = None


class GovernanceSpec(Rules):
    """Which violations it is for, and what is done about them."""

    match: Match

    @property
    def rules(self) -> Rules:
        return Rules(**{field: getattr(self, field) for field in Rules.model_fields})


class GovernancePolicy(Resource):
    """What is done to a pod that breaks an SLO."""

    kind = Kind(
        "GovernancePolicy",
        "governancepolicies",
        rolled_out=("dryRun", "priority", "match", "actions", "release", "budget", "retryFor"),
        columns=(
            Column("SLO", lambda it: it.spec.match.slo),
            Column("Priority", lambda it: it.spec.priority),
            Column("Actions", lambda it: ",".join(each.type for each in it.spec.actions)),
            Column("Status", lambda it: it.status.explanation),
        ),
    )

    spec: GovernanceSpec
    status: ConditionedStatus = Field(default_factory=ConditionedStatus)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if (source := self.spec.match.when) is None:
            return
        try:
            engine.check(source, "bool", (ROOT,))
            _check_types(source)
        except engine.CelError as error:
            yield Cause("spec.match.when", str(error))
        for prefix, known in (
            (f"{ROOT}.", (*_SAMPLE,)),
            (f"{ROOT}.target.", (*Target.model_fields,)),
        ):
            for name in sorted(it for it in names_in(source) if it.startswith(prefix)):
                if (field := name.removeprefix(prefix).partition(".")[0]) not in known:
                    cause = f"there is no {prefix}{field}{suggestion(field, known)}"
                    yield Cause("spec.match.when", cause)


def _check_types(source: str) -> None:
    """The checker does not know a violation's types, so the condition is tried on one."""
    outcome = engine.Evaluation({ROOT: _SAMPLE}, declared=(ROOT,)).outcome(
        engine.Expression(source)
    )
    if not isinstance(outcome, bool | engine.CelError):
        raise engine.CelError("must give true or false; compare the value with something")
    if "No matching overload" in str(outcome):
        raise engine.CelError(f"{outcome}; {ROOT}.value is a number, and the rest is text")


class SettingsSpec(Model):
    """What holds across all policies."""

    paused: OmitEmpty[bool] = False
    """No isolation begins or escalates. Releases go on."""
    max_per_minute: Annotated[int, Field(ge=1)] = 60
    """How many isolations may begin in any minute."""


def _the_one_name(name: str) -> str:
    if name != SETTINGS:
        raise ValueError(f'must be "{SETTINGS}": a hub has one set of these')
    return name


class GovernanceSettings(Resource):
    """The brakes on isolation, for the whole fleet."""

    kind = Kind(
        "GovernanceSettings",
        "governancesettings",
        check_name=_the_one_name,
        columns=(
            Column("Paused", lambda it: str(it.spec.paused)),
            Column("Per Minute", lambda it: it.spec.max_per_minute),
        ),
    )

    spec: SettingsSpec = Field(default_factory=SettingsSpec)


def settings_in(views: Views) -> SettingsSpec:
    found = views.view(GovernanceSettings).get(SETTINGS)
    return found.spec if found else SettingsSpec()
