"""Registers runtime governance with the hub: its kinds, controllers, retention and access.

Runtime governance isolates a pod that breaches an SLO. A monitoring system reports a Violation, the
hub matches it to a GovernancePolicy and creates an IsolationTask, and an agent on the pod's node
throttles, cuts off, pauses or kills the pod. The member cluster answers in an IsolationReport.

`shared` says which objects a cluster's worker may read and report on, `retention` lists the objects
to delete, and `member_rules` are the RBAC rules that the worker needs in a member cluster.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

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
from governance.kinds.rules import MAX_LIFETIME
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from governance.member.comparison import IsolationComparison
from governance.member.isolator import Isolator
from governance.member.preflight import PreflightReporter
from governance.node.protocol import AGENT_SECRET, AUTHORITY_SECRET
from sync.kube.objects import DISRUPTION_BUDGET, LEASE, SECRET
from sync.runtime.feature import Feature, HubSide
from sync.runtime.sharing import Audience, Sharing
from tenants.hub.access import objection_to_finalizers
from tenants.kinds.tenant import Tenant

_CONFIG = ("governancepolicies", "governancesettings")
_RECORDS = ("violations", "isolationtasks")
_RESOLVED_RETENTION = timedelta(hours=1)
_MAX_ENDED_TASKS = 2000


def _in_hub(store: Store, recorder: EventRecorder) -> HubSide:
    in_scheduler = partial(HubService, role="scheduler")
    sharded = partial(HubService, sharded=True)
    services = [
        in_scheduler("violation-router", lambda hub: Router(hub, recorder).controller.run()),
        in_scheduler("isolation-gate", lambda hub: IsolationAdmitter(hub).controller.run()),
        sharded("isolations", lambda hub: Executor(hub, recorder).controller.run()),
        HubService("governance-metrics", lambda hub: GovernanceCollector(hub).run()),
    ]
    return HubSide(services=services, endpoints=[alertmanager_endpoint(store)])


def _expired_violations(store: Store) -> Iterator[Resource]:
    for violation in store.view(Violation).list():
        since = violation.status.resolved_at or violation.metadata.creation_timestamp
        age = now() - (since or now())
        is_old = age > (_RESOLVED_RETENTION if violation.spec.resolved else MAX_LIFETIME)
        if is_old or store.view(Tenant).get(violation.tenant) is None:
            yield violation


def _expired_tasks(store: Store) -> Iterator[Resource]:
    tasks = store.view(IsolationTask).list()
    ended = [(task.status.ended_at, task) for task in tasks if task.status.ended_at]
    for index, (ended_at, task) in enumerate(sorted(ended, key=lambda pair: pair[0], reverse=True)):
        is_old = index >= _MAX_ENDED_TASKS or now() - ended_at > MAX_LIFETIME
        if is_old or store.view(Tenant).get(task.tenant) is None:
            yield task


def _orphaned_reports(store: Store) -> Iterator[Resource]:
    for report in store.view(IsolationReport).list():
        task = store.view(IsolationTask).get(report.name, report.tenant)
        if not (task and task.is_open):
            yield report


def _is_for_cluster(name: str, tenant: str, audience: Audience) -> bool:
    """A cluster's worker sees only the open tasks that target it, and their reports."""
    task = audience.views.view(IsolationTask).get(name, tenant)
    return bool(task and task.is_open and task.spec.target.cluster == audience.cluster.name)


def _if_for_cluster(resource: Resource, audience: Audience) -> Resource | None:
    return resource if _is_for_cluster(resource.name, resource.tenant, audience) else None


GOVERNANCE = Feature(
    name="governance",
    kinds=(GovernancePolicy, GovernanceSettings, Violation, IsolationTask, IsolationReport),
    in_hub=_in_hub,
    member_controllers=(PreflightReporter, Isolator),
    comparisons=(IsolationComparison,),
    shared={
        IsolationTask: Sharing(_if_for_cluster),
        IsolationReport: Sharing(_if_for_cluster, _is_for_cluster, depends_on=(IsolationTask,)),
    },
    retention=(_expired_violations, _expired_tasks, _orphaned_reports),
    grants=(
        Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, [*_CONFIG, *_RECORDS, "isolationreports"]),
        Grant([HubRole.GITOPS], WRITE, _CONFIG),
        Grant(
            [HubRole.REPORTER], ("create", *EDIT), ["violations"], objection=objection_to_finalizers
        ),
        Grant(["owner", "editor", "viewer"], READ, _RECORDS),
    ),
    member_rules=(
        *(type_.rule("list", "watch") for type_ in (DISRUPTION_BUDGET, LEASE)),
        SECRET.rule("get", names=(AUTHORITY_SECRET,)),
        SECRET.rule("get", "patch", names=(AGENT_SECRET,)),
    ),
)
