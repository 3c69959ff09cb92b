"""The hub controller that shows in a GovernancePolicy's status whether the policy is in force.

Such a policy says how to isolate a pod that breaches an SLO. It is in force unless its spec has a
field from a later release of Tenantry, which this hub would not honour.
"""

from federation.model.conditions import Finding
from federation.model.resource import UNKNOWN_FIELD, unknown_spec
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.status import StatusWriter
from federation.store.store import Store
from governance.kinds.policy import GovernancePolicy


def policy_status_controller(store: Store, recorder: EventRecorder) -> Controller:
    writer = StatusWriter(store, recorder)

    async def reconcile(name: str) -> None:
        if (policy := store.view(GovernancePolicy).get(name)) is None:
            return
        finding = Finding("Routing", True, "InForce", "dry run" if policy.spec.dry_run else "armed")
        if problem := unknown_spec(policy):
            finding = Finding("Routing", False, UNKNOWN_FIELD, problem, stalls=True)
        status = policy.status.with_findings([finding], policy.metadata.generation)
        await writer.write(policy, status)

    return Controller("governance-policies", reconcile, store, workers=1).watches(GovernancePolicy)
