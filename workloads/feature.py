"""Registers the workloads feature: its kinds, controllers, endpoint and access rules.

A Workload is a set of manifests that the hub's scheduler places on a tenant's clusters. In each
member's worker, the deployer applies them and reports back.

`shared` says what a worker may read and report, `comparisons` list what a restored backup would
change, `grants` are rights on the hub's API, and `member_rules` are the worker's RBAC rules in a
member. A `fenced` store refuses writes once this replica of the hub no longer leads the service.
"""

from federation.auth.authorizer import READ, WRITE, Grant
from federation.auth.identity import HubRole
from federation.recorder import EventRecorder
from federation.replicas import HubService
from federation.store.store import Store
from sync.kube.objects import POD
from sync.runtime.feature import Feature, HubSide
from tenants.hub.access import objection_to_finalizers
from workloads.hub.explain import explain_endpoint
from workloads.hub.scheduler import Scheduler
from workloads.hub.status import WorkloadStatusReconciler
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.manifests import TYPES
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import WorkloadMove
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport
from workloads.member.comparison import WorkloadComparison
from workloads.member.deployer import Deployer
from workloads.sharing import OF_WORKLOADS

_USER_WRITTEN = ("workloads", "workloadmoves")
_PLATFORM_READS = (*_USER_WRITTEN, "workloadplans", "workloadreports", "capacityreports")
_TENANT_READS = (*_USER_WRITTEN, "workloadreports", "namespacedrevisions")


def _in_hub(store: Store, recorder: EventRecorder) -> HubSide:
    async def schedule(fenced: Store) -> None:
        await Scheduler(fenced, recorder).controller.run()

    async def write_statuses(fenced: Store) -> None:
        await WorkloadStatusReconciler(fenced, recorder).controller.run()

    services = [
        HubService("scheduler", schedule, role="scheduler"),
        HubService("workload-status", write_statuses, sharded=True),
    ]
    return HubSide(services=services, endpoints=[explain_endpoint(store)])


WORKLOADS = Feature(
    name="workloads",
    kinds=(Workload, WorkloadMove, WorkloadPlan, WorkloadReport, CapacityReport),
    in_hub=_in_hub,
    member_controllers=(Deployer,),
    comparisons=(WorkloadComparison,),
    shared=OF_WORKLOADS,
    grants=(
        Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, _PLATFORM_READS),
        Grant(["owner", "editor", "viewer"], READ, _TENANT_READS),
        Grant([HubRole.GITOPS], WRITE, _USER_WRITTEN),
        Grant(["owner", "editor"], WRITE, _USER_WRITTEN, objection=objection_to_finalizers),
    ),
    # The deployer impersonates each tenant when it writes, so it needs no write access itself.
    member_rules=[type_.rule("list", "watch") for type_ in (POD, *TYPES.values())],
)
