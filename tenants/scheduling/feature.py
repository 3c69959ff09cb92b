"""What the workloads feature hands over to the hub."""

from federation.auth.authorizer import READ, WRITE, Grant
from federation.auth.identity import HubRole
from federation.recorder import Recorder
from federation.replicas import Duty
from federation.store.store import Store
from sync.feature import Feature, HubSide
from sync.objects import POD
from tenants.access import only_our_finalizer
from tenants.kinds.capacity import CapacityReport
from tenants.kinds.manifests import TYPES
from tenants.kinds.workload import Workload
from tenants.kinds.workload_move import WorkloadMove
from tenants.kinds.workload_plan import WorkloadPlan, WorkloadReport
from tenants.scheduling.deployer import Deployer
from tenants.scheduling.explain import explain_endpoint
from tenants.scheduling.scheduler import Scheduler
from tenants.scheduling.status import WorkloadStatusKeeper
from tenants.sharing import OF_WORKLOADS

_WISHES = ("workloads", "workloadmoves")
_PLATFORM = (HubRole.AUDITOR, HubRole.GITOPS)


def _in_hub(store: Store, recorder: Recorder) -> HubSide:
    return HubSide(
        duties=[
            Duty("scheduler", lambda it: Scheduler(it, recorder).run(), role="scheduler"),
            Duty(
                "workload-status", lambda it: WorkloadStatusKeeper(it, recorder).run(), sharded=True
            ),
        ],
        endpoints=[explain_endpoint(store)],
    )


WORKLOADS = Feature(
    name="workloads",
    kinds=(Workload, WorkloadMove, WorkloadPlan, WorkloadReport, CapacityReport),
    in_hub=_in_hub,
    member_controllers=(Deployer,),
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
