"""Making the hub's account in a member the admin of one namespace, for a moment.

The member's worker needs this to take a namespace from a tenant, when it edits the tenant's
RoleBindings and replaces its service accounts. Kubernetes lets only somebody who holds a Role
change a binding to it, and the hub's account has no standing right to write service accounts. It
may bind any ClusterRole, so it binds itself.
"""

import secrets
from collections.abc import Awaitable, Callable

from federation.model.base import Document
from federation.model.names import HUB_ACCOUNT, HUB_NAMESPACE
from federation.runtime.waiting import wait_until
from sync.kube.applier import Applier, ApplyError
from sync.kube.client import Client
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer
from sync.kube.objects import CLUSTER_ROLE, MANAGED_BY, ROLE, ROLE_BINDING, name_of
from tenants.labels import BOUNDARY

_PREFIX = "tenantry-offboarding-"
_HUB = {"kind": "ServiceAccount", "name": HUB_ACCOUNT, "namespace": HUB_NAMESPACE}
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class TemporaryRights:
    def __init__(self, client: Client, applier: Applier, bindings: Informer) -> None:
        self._client = client
        self._applier = applier
        self._bindings = bindings
        self._in_use: set[str] = set()

    async def run_as_admin(self, namespace: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` as cluster-admin of the namespace.

        If this is interrupted, the binding stays until a later reconcile finds it `unused`.
        """
        name = _PREFIX + secrets.token_hex(4)
        binding = ROLE_BINDING.new(
            {"name": name, "namespace": namespace, "labels": {**MANAGED_BY, BOUNDARY: "true"}},
            roleRef={"kind": CLUSTER_ROLE.kind, "name": "cluster-admin"},
            subjects=[_HUB],
        )
        self._in_use.add(name)
        try:
            _, created = await self._applier.put(ROLE_BINDING, binding)
            await self._await_effect(namespace)
            await work()
            await self._applier.delete(ROLE_BINDING, created)
        finally:
            self._in_use.remove(name)

    def unused(self, namespace: str) -> list[Document]:
        temporary = filter(is_temporary, self._bindings.list(namespace))
        return [binding for binding in temporary if name_of(binding) not in self._in_use]

    async def remove(self, binding: Document) -> None:
        """Returns no `Change`, so that the deletion is neither audited nor taken for drift."""
        await self._applier.delete(ROLE_BINDING, binding)

    async def _await_effect(self, namespace: str) -> None:
        """Wait until the new binding works, since the member's authorizer reads from a cache."""
        wanted = {"verb": "bind", "group": ROLE.group, "resource": ROLE.plural}
        review = {"spec": {"resourceAttributes": wanted | {"namespace": namespace}}}

        async def is_allowed() -> bool:
            try:
                return bool((await self._client.create(_REVIEWS, review))["status"]["allowed"])
            except RemoteError as error:
                context = f"cannot check the hub's rights in {namespace}"
                raise ApplyError.caused_by(error, context) from error

        if not await wait_until(is_allowed, timeout=5, interval=0.05):
            raise ApplyError(
                f"binding {HUB_NAMESPACE}/{HUB_ACCOUNT} to cluster-admin in {namespace} gave the "
                "hub no rights there; run `tenantry cluster join` again, so that it uses that "
                "account",
                reason="WrongHubAccount",
            )


def is_temporary(binding: Document) -> bool:
    return name_of(binding).startswith(_PREFIX) and binding.get("subjects") == [_HUB]
