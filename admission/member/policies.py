"""The member controller that keeps the hub's policies in force in one cluster.

It runs in the cluster's worker. It renders each policy that a PolicyPlan assigns to the cluster:
CEL as a ValidatingAdmissionPolicy with a binding, and Rego as a configuration for the webhook in
the member's agent. It writes those objects, deletes those that are no longer wanted, and sends a
PolicyReport for each policy. One reconcile covers all policies, so that one dry run can show that
the API server enforces them all. If a new version of a policy cannot be written, the old one stays
in force.

The sentinels are two extra policies that match only that dry run. `webhook` is the address that the
Rego webhook announces on a Lease, or None if the member runs none.
"""

from pydantic import ValidationError

from admission.kinds.findings import REGO_WEBHOOK_MISSING, PolicyReportStatus
from admission.kinds.plan import AssignedPolicy, PolicyPlan
from admission.member.state import PolicyState
from admission.member.writer import WEBHOOK_CHECK_INTERVAL, PolicyWriter
from admission.plan import objects
from admission.plan.objects import Announcement, enforcer_of
from federation.errors import TenantryError, shortened
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from sync.kube.applier import ApplyError, StaleCache
from sync.kube.objects import ADMISSION_POLICY, name_of
from sync.runtime.member import Member, MemberController

_RESYNC_INTERVAL = 3600


class PolicyReconciler(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._state = PolicyState(member)
        self._writer = PolicyWriter(member.client, self._state.informers)
        self._informers = self._state.informers.values()
        self._rendered: dict[str, list[Document]] = {}
        self._render_inputs: dict[str, object] = {}
        self.controller = (
            member.controller("policies", self._reconcile, workers=1, all_keys=lambda: ["policies"])
            .resyncs_on(PolicyPlan, self._state.leases, *self._informers)
            .resyncs_on(*(informer.state_changes for informer in self._informers))
            .resyncs_on(Cluster, when=lambda _, cluster: cluster and cluster.terminating)
        )

    def cleanup_complete(self) -> bool:
        return not any(informer.problem or any(informer) for informer in self._informers)

    async def _reconcile(self, _: str) -> float | None:
        for informer in (self._state.leases, *self._informers):
            informer.require_synced()
        policies, webhook = self._state.assigned(), self._state.webhook()
        for name in self._rendered.keys() - policies.keys():
            del self._rendered[name], self._render_inputs[name]
        # The policies for which the API server calls the Rego webhook.
        called = [name for name in policies if enforcer_of(policies[name], webhook) == "Webhook"]
        outage = await self._writer.check_webhook(webhook) if webhook and called else None
        unknown = self._state.unknown_plans()
        failures = (dict.fromkeys(called, outage) if outage else {}) | unknown
        for name, policy in policies.items():
            if name in unknown:
                continue
            if error := await self._apply(name, policy, webhook, only_update=name in failures):
                failures[name] = error

        wanted = [document for documents in self._rendered.values() for document in documents]
        sentinels = objects.sentinel("") if wanted or failures else []
        sentinels += [objects.webhook_sentinel(webhook)] if webhook and called else []
        await self._writer.prune(wanted + sentinels, spared_plans=failures)
        if wanted:
            await self._writer.confirm()

        for name, policy in policies.items():
            await self._state.report(name, self._status(name, policy, webhook, failures.get(name)))
        if self._member.cluster.terminating:
            self._member.changed.set()  # The worker checks `cleanup_complete` again.
        if failures:
            raise TenantryError("; ".join(map(str, failures.values())))
        delays = [WEBHOOK_CHECK_INTERVAL if called else _RESYNC_INTERVAL]
        return min(_exemption_ends(*policies.values()) + delays) if policies else None

    async def _apply(
        self, name: str, policy: AssignedPolicy, webhook: Announcement | None, only_update: bool
    ) -> TenantryError | None:
        """Write one policy's objects. Returns the error if that fails.

        `only_update` is for a webhook that does not answer: a new configuration for it would refuse
        every request that it matches, but one that exists is kept up to date.
        """
        # Rendering is slow, so it is repeated only if an input changes or an exemption ends.
        inputs = policy.assignment, len(_exemption_ends(policy)), webhook and webhook.client_config
        try:
            if self._render_inputs.get(name) != inputs:
                self._rendered[name] = await self._state.render(name, policy, webhook)
                self._render_inputs[name] = inputs
            if not only_update or any(map(self._writer.exists, self._rendered[name])):
                await self._writer.write(self._rendered[name])
        except StaleCache:
            raise
        except ApplyError as error:
            return error
        except ValidationError as error:
            return TenantryError(str(error), reason="InvalidPolicy")
        return None

    def _status(
        self,
        name: str,
        policy: AssignedPolicy,
        webhook: Announcement | None,
        error: TenantryError | None,
    ) -> PolicyReportStatus:
        enforcer, rego = enforcer_of(policy, webhook), policy.program.rego
        warnings = self._type_warnings(name)
        if rego and rego.modules.uses_inventory and not rego.inventory:
            warnings.append("it reads data.inventory, but no Config or SyncSet names a kind for it")
        elif rego and rego.inventory and webhook and webhook.inventory_problem:
            warnings.append(webhook.inventory_problem)
        reason = REGO_WEBHOOK_MISSING if policy.program.lacks_webhook(enforcer) else ""
        return PolicyReportStatus(
            given=policy.assignment.digest,
            failure=shortened(str(error or ""), 600),
            reason=error.reason if error else reason,
            subject=error.subject if error else "",
            enforcer=enforcer,
            warnings=warnings[:5],
        )

    def _type_warnings(self, name: str) -> list[str]:
        """What the API server's type check says about a policy's CEL."""
        informer, warnings = self._state.informers[ADMISSION_POLICY.kind], []
        for document in self._rendered.get(name, ()):
            is_native = document["kind"] == ADMISSION_POLICY.kind
            live = informer.get(name_of(document)) if is_native else None
            for entry in lookup(live, ("status", "typeChecking", "expressionWarnings")) or ():
                first_line = entry["warning"].strip().splitlines()[0]
                warnings.append(shortened(f"{entry['fieldRef']}: {first_line}", 300))
        return [*dict.fromkeys(warnings)]


def _exemption_ends(*policies: AssignedPolicy) -> list[float]:
    """The seconds until each exemption ends, for those that have not ended yet."""
    ends = (exemption.until for policy in policies for exemption in policy.assignment.exemptions)
    return [seconds for end in ends if (seconds := (end - now()).total_seconds()) > 0]
