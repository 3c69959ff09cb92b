"""The member worker's controller that installs the guards, and knows whether they are in effect.

The guards are the ValidatingAdmissionPolicies that stop tenant users from weakening their own
isolation. One set serves all tenants, so this controller has a single key. No tenant is granted
access until the guards are in effect.

An API server begins to enforce a policy a moment after storing it. The guard that is written last
therefore refuses a special probe Namespace, with a message that holds the digest of the whole set.
The guards are in effect once a dry run of creating that Namespace returns the current digest.
"""

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster, Platform
from federation.model.base import Document
from federation.runtime.events import changed, updated
from federation.runtime.tasks import Subscribers
from federation.runtime.waiting import wait_until
from sync.kube.applier import Applier
from sync.kube.informer import Informer, NotSynced, WatchSpec
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, NAMESPACE, STORAGE_CLASS, name_of
from sync.runtime.member import Member
from tenants.guards.guard import PROBE_ANNOTATION
from tenants.guards.objects import guard_objects
from tenants.guards.storage import provisioned_classes
from tenants.labels import TENANT

_PROBE = NAMESPACE.new(
    {"name": "tenantry-probe", "labels": {TENANT: "probe"}, "annotations": {PROBE_ANNOTATION: ""}}
)


def watch_guards(member: Member) -> dict[str, Informer]:
    """An informer on the guards' policies and one on their bindings, by kind."""
    names = set(map(name_of, guard_objects(Platform(), [], [])[1]))
    types = (ADMISSION_POLICY, ADMISSION_BINDING)
    return {type_.kind: member.watch(WatchSpec(type_, names=names)) for type_ in types}


class GuardReconciler:
    def __init__(self, member: Member) -> None:
        self.in_effect = False
        self.error: TenantryError | None = None
        self.confirmed = member.cluster.status.guards
        """The digest last seen in effect. The Cluster stores it, so a restart needs no probe."""
        self.state_changes: Subscribers[[]] = Subscribers()
        """Notified when a reconcile changes `in_effect` or `error`."""
        self._member = member
        self._pools: dict[str, str] = {}
        self._storage_classes = member.watch(WatchSpec(STORAGE_CLASS))
        self._provisioned: list[str] | None = None
        """The storage classes that have a provisioner. None until they have been listed."""
        informers = watch_guards(member)
        self._applier = Applier(member.client, informers)
        self.controller = (
            member.controller("guards", self._reconcile, workers=1, all_keys=self._invalidate)
            .resyncs_on(Cluster, when=updated(_guard_inputs))
            .resyncs_on(*informers.values(), when=changed(_guard_content))
            .resyncs_on(*(informer.state_changes for informer in informers.values()))
            .handles(self._storage_classes, self._read_storage_classes)
            .handles(self._storage_classes.state_changes, self._read_storage_classes)
            .on_start(self._read_storage_classes)
        )

    def reserve(self, tenant: str, pool: str | None) -> None:
        """Note the node pool that is dedicated to a tenant, so that other pods are kept off it."""
        before = set(self._pools.values())
        self._pools.pop(tenant, None)
        self._pools |= {tenant: pool} if pool else {}
        if set(self._pools.values()) != before:
            self.controller.resync()

    def is_reserved_by_another(self, tenant: str, pool: str) -> bool:
        return any(reserved == pool and owner != tenant for owner, reserved in self._pools.items())

    def _invalidate(self) -> list[str]:
        """From the start of a resync until it has succeeded, the guards count as not in effect."""
        self.in_effect = False
        return ["guards"]

    def _read_storage_classes(self, *_: object) -> None:
        classes = self._storage_classes
        if not classes.error and (provisioned := provisioned_classes(classes)) != self._provisioned:
            self._provisioned = provisioned
            self.controller.resync()

    def _wanted_guards(self) -> tuple[str, list[Document]]:
        if self._provisioned is None:
            # Writing an empty list instead would refuse the claims of every tenant.
            self._storage_classes.require_synced()
            raise NotSynced("storage classes are not listed yet")
        pools = sorted(set(self._pools.values()))
        return guard_objects(self._member.cluster.spec.platform, pools, self._provisioned)

    async def _reconcile(self, _: str) -> None:
        member = self._member
        try:
            digest, objects = self._wanted_guards()
            changes = [await self._applier.ensure(wanted) for wanted in objects]
            if any(changes) or digest != self.confirmed:
                await self._await_effect(digest)
        except TenantryError as error:
            self._set_state(False, TenantryError.caused_by(error, "the guards are not in place"))
            raise
        for change in filter(None, changes) if digest == self.confirmed else ():
            member.hub.notify(member.cluster, "DriftRepaired", f"restored {change}", warning=True)
        self.confirmed = digest
        member.changed.set()
        self._set_state(digest == self._wanted_guards()[0], None)

    async def _await_effect(self, digest: str) -> None:
        refusal: TenantryError | None = None

        async def is_in_effect() -> bool:
            nonlocal refusal
            refusal = (await self._member.client.trial("POST", NAMESPACE.path(), _PROBE)).refusal
            return digest in str(refusal)

        if not await wait_until(is_in_effect, timeout=5, interval=0.2):
            cause = refusal or TenantryError("a probe passed", reason="GuardsNotEnforced")
            raise TenantryError.caused_by(cause, "the member does not enforce them")

    def _set_state(self, in_effect: bool, error: TenantryError | None) -> None:
        if (in_effect, str(error)) != (self.in_effect, str(self.error)):
            self.in_effect, self.error = in_effect, error
            self.state_changes.notify()


def _guard_content(guard: Document) -> Document:
    """The guard without its metadata and status, which change when a policy is type-checked."""
    return guard | {"status": None, "metadata": None}


def _guard_inputs(cluster: Cluster) -> object:
    return cluster.spec.platform.exempt, cluster.spec.platform.csi_drivers
