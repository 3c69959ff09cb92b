"""Keeping the guards in one member, and knowing when they are in effect."""

import asyncio
from contextlib import ExitStack

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster, Platform
from federation.model.base import Document
from federation.runtime.controller import Controller
from federation.runtime.tasks import Subscribers
from sync.kube.applier import Applier, Change
from sync.kube.informer import NotSynced, WatchSpec
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, NAMESPACE, STORAGE_CLASS, name_of
from sync.runtime.member import Member
from tenants.guards.guard import PROBE_ANNOTATION
from tenants.guards.objects import guard_objects
from tenants.guards.storage import provisioned_classes
from tenants.labels import TENANT

_KEY = "guards"
_PROBE_INTERVAL = 0.2
_PROBE_ATTEMPTS = 25
_PROBE = NAMESPACE.new(
    {"name": "tenantry-probe", "labels": {TENANT: "probe"}, "annotations": {PROBE_ANNOTATION: ""}}
)


class GuardReconciler:
    def __init__(self, member: Member) -> None:
        self.in_effect = False
        self.problem: str | None = None
        self.confirmed = member.cluster.status.guards
        """The digest last seen in effect. It is stored, so that a restart need not probe again."""
        self.state_changes: Subscribers[[]] = Subscribers()
        self._member = member
        self._pools: dict[str, str] = {}
        self._storage_classes = member.watch(WatchSpec(STORAGE_CLASS))
        self._provisioned: list[str] | None = None
        """The classes that have a provisioner, as last seen. None until they have been listed."""
        names = {name_of(each) for each in guard_objects(Platform(), [], [])[1]}
        types = (ADMISSION_POLICY, ADMISSION_BINDING)
        self._informers = {each.kind: member.watch(WatchSpec(each, names=names)) for each in types}
        self._applier = Applier(member.client, self._informers)
        self._controller = Controller(
            "guards", self._reconcile, workers=1, cluster=member.cluster.name
        )

    def reserve(self, tenant: str, pool: str | None) -> None:
        """Note the node pool that is dedicated to a tenant here, if there is one."""
        before = set(self._pools.values())
        self._pools.pop(tenant, None)
        self._pools |= {tenant: pool} if pool else {}
        if set(self._pools.values()) != before:
            self._outdate()

    def is_anothers(self, tenant: str, pool: str) -> bool:
        return any(it == pool and owner != tenant for owner, it in self._pools.items())

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._member.hub.view(Cluster).subscribed(self._cluster_changed))
            for informer in self._informers.values():
                stack.enter_context(informer.changes.subscribed(self._object_changed))
                stack.enter_context(informer.state_changes.subscribed(self._outdate))
            stack.enter_context(self._storage_classes.changes.subscribed(self._classes_changed))
            stack.enter_context(
                self._storage_classes.state_changes.subscribed(self._classes_changed)
            )
            self._classes_changed()
            self._outdate()
            await self._controller.run()

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        ours = old and new and new.name == self._member.cluster.name
        if ours and old and new and _guard_inputs(old) != _guard_inputs(new):
            self._outdate()

    def _classes_changed(self, *_: object) -> None:
        if self._storage_classes.problem:
            return
        provisioned = provisioned_classes(self._storage_classes)
        if provisioned != self._provisioned:
            self._provisioned = provisioned
            self._outdate()

    def _object_changed(self, old: Document | None, new: Document | None) -> None:
        # A policy's status changes too, when the member has type-checked it.
        if (
            old is None
            or new is None
            or {**old, "status": 0, "metadata": 0} != {**new, "status": 0, "metadata": 0}
        ):
            self._outdate()

    def _outdate(self) -> None:
        self.in_effect = False
        self._controller.queue.add(_KEY)

    def _wanted(self) -> tuple[str, list[Document]]:
        if self._provisioned is None:
            # Writing an empty list instead would refuse the claims of every tenant.
            raise NotSynced(self._storage_classes.problem or "storage classes are not listed yet")
        pools = sorted(set(self._pools.values()))
        return guard_objects(self._member.cluster.spec.platform, pools, self._provisioned)

    async def _reconcile(self, _: str) -> None:
        try:
            digest, objects = self._wanted()
            changes = [change for each in objects if (change := await self._applier.ensure(each))]
            if changes or digest != self.confirmed:
                await self._await_effect(digest)
        except TenantryError as error:
            self._set_state(in_effect=False, problem=f"the guards are not in place: {error}")
            raise
        if digest == self.confirmed:
            self._announce_repairs(changes)
        self.confirmed = digest
        self._member.changed.set()
        self._set_state(in_effect=digest == self._wanted()[0], problem=None)

    async def _await_effect(self, digest: str) -> None:
        """A policy binds a moment after it is stored. A dry run shows when."""
        for _ in range(_PROBE_ATTEMPTS):
            trial = await self._member.client.trial("POST", NAMESPACE.path(), _PROBE)
            if digest in str(trial.refusal):
                return
            await asyncio.sleep(_PROBE_INTERVAL)
        raise TenantryError(
            f"the member does not enforce them: {trial.refusal or 'a probe passed'}"
        )

    def _announce_repairs(self, changes: list[Change]) -> None:
        for change in changes:
            member = self._member
            member.hub.notify(member.cluster, "DriftRepaired", f"restored {change}", warning=True)

    def _set_state(self, *, in_effect: bool, problem: str | None) -> None:
        if (in_effect, problem) != (self.in_effect, self.problem):
            self.in_effect, self.problem = in_effect, problem
            self.state_changes.notify()


def _guard_inputs(cluster: Cluster) -> object:
    return cluster.spec.platform.exempt, cluster.spec.platform.csi_drivers
