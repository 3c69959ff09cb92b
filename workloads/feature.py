"""What the workloads feature hands over to the hub."""

from federation.auth.authorizer import READ, WRITE, Grant
from federation.auth.identity import HubRole
from federation.recorder import EventRecorder
from federation.replicas import HubService
from federation.store.store import Store
from sync.kube.objects import POD
from sync.runtime.feature import Feature, HubSide
from tenants.hub.access import only_our_finalizer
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

_WISHES = ("workloads", "workloadmoves")
_PLATFORM = (HubRole.AUDITOR, HubRole.GITOPS)


def _in_hub(store: Store, recorder: EventRecorder) -> HubSide:
    return HubSide(
        duties=[
            HubService("scheduler", lambda it: Scheduler(it, recorder).run(), role="scheduler"),
            HubService(
                "workload-status",
                lambda it: WorkloadStatusReconciler(it, recorder).run(),
                sharded=True,
            ),
        ],
        endpoints=[explain_endpoint(store)],
    )


WORKLOADS = Feature(
    name="workloads",
    kinds=(Workload, WorkloadMove, WorkloadPlan, WorkloadReport, CapacityReport),
    in_hub=_in_hub,
    member_controllers=(Deployer,),
    comparisons=(WorkloadComparison,),
    shared=OF_WORKLOADS,
    grants=(
        Grant(_PLATFORM, READ, [*_WISHES, "workloadplans", "workloadreports", "capacityreports"]),
        Grant(
            ["owner", "editor", "viewer"],
            READ,
            [*_WISHES, "workloadreports", "namespacedrevisions"],
        ),
        Grant([HubRole.GITOPS], WRITE, _WISHES),
        Grant(["owner", "editor"], WRITE, _WISHES, objection=only_our_finalizer),
    ),
    # It writes as each tenant's own user, and so needs no right to write.
    member_rules=[type_.rule("list", "watch") for type_ in (POD, *TYPES.values())],
)
