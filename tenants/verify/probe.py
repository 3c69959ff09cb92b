"""Acting as a tenant's user in one of its namespaces, without changing anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from federation.errors import shortened
from federation.model.base import Document
from federation.model.paths import merge_patched
from sync.kube.client import Client, DryRunResult
from sync.kube.objects import POD, ObjectType, labels_of, name_of
from tenants.guards import settings
from tenants.guards.settings import ANY, Setting
from tenants.labels import POD_SECURITY

PROBE_NAME = "tenantry-verify"
FOREIGN_IMAGE = "registry.invalid/probe"

_BY_QUOTA = ("exceeded quota", "failed quota", "insufficient quota")


class Failed(Exception):
    """The boundary is not as it should be."""


class Skipped(Exception):
    """The tenant does not ask for what this check is about."""


@dataclass(frozen=True)
class Probe:
    client: Client
    tenant: str
    namespace: Document
    """As it ought to be, if the hub can say; otherwise as it is."""
    role: str
    subject: Document
    namespaces: Sequence[Document]
    """All that the cluster has."""

    @property
    def name(self) -> str:
        return name_of(self.namespace)

    @property
    def pod_security(self) -> str:
        return labels_of(self.namespace).get(f"{POD_SECURITY}warn", "baseline")

    def setting(self, name: Setting) -> str:
        return str(self.namespace["metadata"].get("annotations", {}).get(settings.key(name), ""))

    def choices(self, name: Setting) -> list[str] | None:
        """None if anything is allowed."""
        text = self.setting(name)
        return None if text == ANY else [each for each in text.split(",") if each]

    def pod(self, spec: Document | None = None, container: Document | None = None) -> Document:
        """A pod that keeps to every rule of the tenant, but for the given changes."""
        pool = dict(label.split("=") for label in self.choices("node-pool") or ())
        registry = next(iter(self.choices("registries") or ()), "registry.example.com")
        main = {
            "name": "probe",
            "image": f"{registry}/probe",
            "imagePullPolicy": "Always",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        good = {
            "automountServiceAccountToken": False,
            "containers": [merge_patched(main, container or {})],
            "nodeSelector": pool,
            "runtimeClassName": next(iter(self.choices("runtime-classes") or ()), None),
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65534,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "tolerations": [{"key": key, "value": value} for key, value in pool.items()],
        }
        return POD.new({"name": PROBE_NAME}, spec=merge_patched(good, spec or {}))

    async def attempt(self, method: str, path: str, body: Document | None = None) -> DryRunResult:
        return await self.client.trial(method, path, body, self._impersonation)

    async def can(self, verb: str, type_: ObjectType, namespace: str = "") -> bool:
        attributes = {
            "verb": verb,
            "group": type_.group,
            "resource": type_.plural,
            "namespace": namespace,
        }
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        trial = await self.attempt("POST", path, {"spec": {"resourceAttributes": attributes}})
        if trial.refusal:
            raise Failed(f"cannot act as the tenant: {trial.refusal}")
        return bool(trial.result["status"]["allowed"])

    async def admits(self, type_: ObjectType, good: Document) -> None:
        refusal = (await self.attempt("POST", type_.path(namespace=self.name), good)).refusal
        # Quota comes last, so its refusal shows that everything else let the object through.
        if refusal and not any(each in str(refusal) for each in _BY_QUOTA):
            raise Failed(f"a good {type_.kind} was refused: {shortened(str(refusal), 300)}")

    async def refuses(self, type_: ObjectType, bad: Document, *reasons: str) -> None:
        expect_refusal(await self.attempt("POST", type_.path(namespace=self.name), bad), *reasons)

    @property
    def _impersonation(self) -> list[tuple[str, str]]:
        kind, name = self.subject["kind"], self.subject["name"]
        if kind == "Group":
            return [("Impersonate-User", PROBE_NAME), ("Impersonate-Group", name)]
        if kind == "ServiceAccount":
            name = f"system:serviceaccount:{self.subject['namespace']}:{name}"
        return [("Impersonate-User", name)]


def expect_refusal(trial: DryRunResult, *reasons: str) -> None:
    if trial.refusal is None or any(each in str(trial.refusal) for each in _BY_QUOTA):
        raise Failed("it was admitted" + (", with only a warning" if trial.warnings else ""))
    if not any(reason in str(trial.refusal) for reason in reasons):
        raise Failed(f"it was refused for another reason: {shortened(str(trial.refusal), 300)}")
