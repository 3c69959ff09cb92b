"""What every check of `tenantry verify` works with: dry runs as one of the tenant's users.

The checks test a tenant's isolation in one cluster, from that cluster's worker or from the CLI. A
check passes by returning, and otherwise raises one of the exceptions here. It must see that a
request is refused by the very rule that it tests. An API server does not identify the validation or
the Pod Security control that failed, so the check gives a phrase of that rule's own message.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from federation.errors import TenantryError, shortened
from federation.model.base import Document
from federation.model.paths import merge_patched
from sync.kube.client import Client, DryRunResult
from sync.kube.errors import RBAC_DENIED
from sync.kube.objects import POD, ObjectType, labels_of, name_of
from tenants.guards import settings
from tenants.guards.settings import ANY, Setting
from tenants.labels import POD_SECURITY
from tenants.plan.ownership import annotations_of
from tenants.plan.subjects import identity_of

PROBE_NAME = "tenantry-verify"
FOREIGN_IMAGE = "registry.invalid/probe"

_QUOTA_PHRASES = ("exceeded quota", "failed quota", "insufficient quota")
_RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_NON_ROOT: Document = {"runAsNonRoot": True, "runAsUser": 65534}


class CheckFailed(TenantryError):
    """The tenant's isolation is not as it should be."""

    reason = "CheckFailed"


class CheckInconclusive(TenantryError):
    """The check could not be carried out, so nothing is known. It counts as a failure."""

    reason = "Inconclusive"


class CheckSkipped(TenantryError):
    """The tenant's spec does not ask for what this check is about."""

    reason = "NotApplicable"


@dataclass(frozen=True)
class Probe:
    """One of a tenant's namespaces, and the user to impersonate in it."""

    client: Client
    tenant: str
    namespace: Document
    """The Namespace as the hub wants it or, without a hub, as it is in the cluster."""
    role: str
    subject: Document
    """The RoleBinding subject to impersonate. It has that role in the tenant."""
    namespaces: Sequence[Document]
    """Every Namespace of the cluster."""

    @property
    def name(self) -> str:
        return name_of(self.namespace)

    @property
    def pod_security(self) -> str:
        return labels_of(self.namespace).get(f"{POD_SECURITY}warn", "baseline")

    def setting(self, name: Setting) -> str:
        """One of the tenant's isolation settings, which are annotations on its namespaces."""
        return annotations_of(self.namespace).get(settings.key(name), "")

    def choices(self, name: Setting) -> list[str] | None:
        """The values that a setting allows, or None if it allows any."""
        text = self.setting(name)
        return None if text == ANY else [choice for choice in text.split(",") if choice]

    def pod(self, spec: Document | None = None, container: Document | None = None) -> Document:
        """A pod that obeys every rule of the tenant, with the given changes merged in."""
        pool = dict(label.split("=") for label in self.choices("node-pool") or ())
        registry = next(iter(self.choices("registries") or ()), "registry.example.com")
        main = {
            "name": "probe",
            "image": f"{registry}/probe",
            "imagePullPolicy": "Always",
            "securityContext": _RESTRICTED_CONTAINER,
        }
        valid = {
            "automountServiceAccountToken": False,
            "containers": [merge_patched(main, container or {})],
            "nodeSelector": pool,
            "runtimeClassName": next(iter(self.choices("runtime-classes") or ()), None),
            "securityContext": _NON_ROOT | {"seccompProfile": {"type": "RuntimeDefault"}},
            "tolerations": [{"key": key, "value": value} for key, value in pool.items()],
        }
        return POD.new({"name": PROBE_NAME}, spec=merge_patched(valid, spec or {}))

    async def attempt(self, method: str, path: str, body: Document | None = None) -> DryRunResult:
        """Make a dry run as the tenant's user."""
        kind, name = identity_of(self.subject)
        headers = [("Impersonate-User", name)]
        if kind == "Group":
            headers = [("Impersonate-User", PROBE_NAME), ("Impersonate-Group", name)]
        return await self.client.trial(method, path, body, headers)

    async def can(self, verb: str, type_: ObjectType, namespace: str = "") -> bool:
        resource = {"group": type_.group, "resource": type_.plural, "namespace": namespace}
        attributes = {"verb": verb, **resource}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = await self.attempt("POST", path, {"spec": {"resourceAttributes": attributes}})
        if review.refusal:
            raise CheckFailed(f"cannot act as the tenant: {review.refusal}")
        return bool(review.result["status"]["allowed"])

    async def expect_admitted(self, type_: ObjectType, valid: Document) -> None:
        dry_run = await self.attempt("POST", type_.path(namespace=self.name), valid)
        if not _passed_admission(dry_run):
            raise CheckFailed(f"a good {type_.kind} was refused: {_refusal_text(dry_run)}")

    async def expect_refused(self, type_: ObjectType, invalid: Document, *phrases: str) -> None:
        dry_run = await self.attempt("POST", type_.path(namespace=self.name), invalid)
        expect_refusal(dry_run, *phrases)


Check = Callable[[Probe], Awaitable[None]]


def expect_refusal(dry_run: DryRunResult, *phrases: str, or_by_rbac: bool = False) -> None:
    """Fail the check unless the request was refused with one of these phrases."""
    if _passed_admission(dry_run):
        raise CheckFailed("it was admitted" + (", with only a warning" if dry_run.warnings else ""))
    if or_by_rbac and dry_run.refusal and dry_run.refusal.reason == RBAC_DENIED:
        return
    if not any(phrase in str(dry_run.refusal) for phrase in phrases):
        raise CheckFailed(f"it was refused for another reason: {_refusal_text(dry_run)}")


def _refusal_text(dry_run: DryRunResult) -> str:
    return shortened(str(dry_run.refusal), 300)


def _passed_admission(dry_run: DryRunResult) -> bool:
    """Quota is checked last, so a quota's refusal shows that every other rule let it pass."""
    return not dry_run.refusal or any(phrase in str(dry_run.refusal) for phrase in _QUOTA_PHRASES)
