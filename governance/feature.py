"""What the governance feature hands over to the hub."""

from collections.abc import Iterator
from datetime import timedelta

from federation.auth.authorizer import EDIT, READ, WRITE, Grant
from federation.auth.identity import HubRole
from federation.model.clock import now
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.replicas import HubService
from federation.store.store import Store
from governance.hub.admitter import IsolationAdmitter
from governance.hub.executor import Executor
from governance.hub.metrics import GovernanceCollector
from governance.hub.router import Router
from governance.intake.alertmanager import alertmanager_endpoint
from governance.kinds.policy import GovernancePolicy, GovernanceSettings
from governance.kinds.report import IsolationReport
from governance.kinds.rules import LONGEST
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from governance.member.comparison import IsolationComparison
from governance.member.isolator import Isolator
from governance.member.preflight import PreflightReporter
from governance.node.protocol import AGENT_SECRET, AUTHORITY_SECRET
from sync.kube.objects import DISRUPTION_BUDGET, LEASE, SECRET
from sync.runtime.feature import Feature, HubSide
from sync.runtime.sharing import Audience, Sharing
from tenants.hub.access import only_our_finalizer
from tenants.kinds.tenant import Tenant

_WISHES = ("governancepolicies", "governancesettings")
_OUTCOMES = ("violations", "isolationtasks")
_RESOLVED_LIFE = timedelta(hours=1)
_MAX_ENDED_TASKS = 2000


def _in_hub(store: Store, recorder: EventRecorder) -> HubSide:
    return HubSide(
        duties=[
            HubService("violation-router", lambda it: Router(it).run(), role="scheduler"),
            HubService("isolation-gate", lambda it: IsolationAdmitter(it).run(), role="scheduler"),
            HubService("isolations", lambda it: Executor(it, recorder).run(), sharded=True),
            HubService("governance-metrics", lambda it: GovernanceCollector(it).run()),
        ],
        endpoints=[alertmanager_endpoint(store)],
    )


def _expired_violations(store: Store) -> Iterator[Resource]:
    for violation in store.view(Violation).list():
        since = violation.status.resolved_at or violation.metadata.creation_timestamp
        age = now() - (since or now())
        is_old = age > (_RESOLVED_LIFE if violation.spec.resolved else LONGEST)
        if is_old or store.view(Tenant).get(violation.tenant) is None:
            yield violation


def _ended_tasks(store: Store) -> Iterator[Resource]:
    ended = [(it.status.ended_at, it) for it in store.view(IsolationTask).list()]
    newest_first = sorted(((at, it) for at, it in ended if at), key=lambda it: it[0], reverse=True)
    for index, (at, task) in enumerate(newest_first):
        is_old = index >= _MAX_ENDED_TASKS or now() - at > LONGEST
        if is_old or store.view(Tenant).get(task.tenant) is None:
            yield task


def _spent_reports(store: Store) -> Iterator[Resource]:
    for report in store.view(IsolationReport).list():
        task = store.view(IsolationTask).get(report.name, report.tenant)
        if not (task and task.is_open):
            yield report


def _is_its_task(name: str, tenant: str, audience: Audience) -> bool:
    task = audience.views.view(IsolationTask).get(name, tenant)
    return bool(task and task.is_open and task.spec.target.cluster == audience.cluster.name)


def _if_about_its_task(it: Resource, audience: Audience) -> Resource | None:
    return it if _is_its_task(it.name, it.tenant, audience) else None


GOVERNANCE = Feature(
    name="governance",
    kinds=(GovernancePolicy, GovernanceSettings, Violation, IsolationTask, IsolationReport),
    in_hub=_in_hub,
    member_controllers=(PreflightReporter, Isolator),
    comparisons=(IsolationComparison,),
    shared={
        IsolationTask: Sharing(_if_about_its_task),
        IsolationReport: Sharing(_if_about_its_task, _is_its_task, depends_on=(IsolationTask,)),
    },
    retention=(_expired_violations, _ended_tasks, _spent_reports),
    grants=(
        Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, [*_WISHES, *_OUTCOMES, "isolationreports"]),
        Grant([HubRole.GITOPS], WRITE, _WISHES),
        Grant([HubRole.REPORTER], ("create", *EDIT), ["violations"], objection=only_our_finalizer),
        Grant(["owner", "editor", "viewer"], READ, _OUTCOMES),
    ),
    member_rules=(
        *(type_.rule("list", "watch") for type_ in (DISRUPTION_BUDGET, LEASE)),
        SECRET.rule("get", names=(AUTHORITY_SECRET,)),
        SECRET.rule("get", "patch", names=(AGENT_SECRET,)),
    ),
)
