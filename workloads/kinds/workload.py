"""The Workload kind: Kubernetes manifests, and the rules for which clusters run them.

A tenant's users write Workloads to the hub, whose scheduler places them on the tenant's clusters.
On each write the hub's API calls `defaulted`, which also replaces the values of Secrets with
tokens, then `objections` to validate it, and `claims` for the names that it must have to itself.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal, Self

import orjson
from pydantic import Field, model_validator

from federation.errors import Cause, quoted, shortened, suggestion
from federation.kinds.cluster import Cluster
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.conditions import ConditionedStatus
from federation.model.limits import SizeLimit
from federation.model.names import DnsLabel
from federation.model.paths import assigned, lookup
from federation.model.redaction import LAST_APPLIED, last_applied
from federation.model.resource import Claim, Column, Kind, Resource, Views, WriteOnly
from federation.rollout import Progress, Rollout
from sync.kube.objects import JOB
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from workloads.kinds import secrets
from workloads.kinds.access_differences import extra_access, first_difference
from workloads.kinds.manifests import (
    Manifests,
    Patch,
    controller_in,
    is_indivisible,
    replicas_in,
    title,
)
from workloads.kinds.obstacle import Obstacle
from workloads.kinds.placement import Placement
from workloads.kinds.secrets import Hidden
from workloads.kinds.sizes import WORKLOAD_LIMITS

_MAX_CONTENT_BYTES = 256 * 1024


class WorkloadSpec(Model):
    """What to run, and where."""

    target_namespace: DnsLabel | None = None
    """Its namespace in the members. The tenant's first if omitted. It cannot be changed."""
    mode: Literal["Deploy", "DecideOnly"] = "Deploy"
    """DecideOnly reserves quota and publishes the placement, for another tool to carry out."""
    placement: Placement = Placement()
    """Where it may run, and how its replicas are divided."""
    manifests: Manifests
    """At most one Deployment, StatefulSet or Job, with ConfigMaps, Secrets, Services and PVCs."""
    patches: OmitEmpty[Annotated[list[Patch], Field(max_length=50)]] = []
    """Changes to the manifests on some clusters, applied in order."""
    rollout: Rollout | None = None
    """The order in which clusters take a change of the manifests. All at once if omitted."""

    @model_validator(mode="after")
    def _patches_have_a_target(self) -> Self:
        titles = [*map(title, self.manifests)]
        for index, patch in enumerate(self.patches):
            if patch.target not in titles:
                hint = suggestion(patch.target, titles) or f"; write it like {quoted(titles[0])}"
                message = f"{quoted(patch.target)} is not among the manifests{hint}"
                raise FieldError("patches", index, "target", message=message)
        return self


class PlacementState(Model):
    """The workload on one cluster."""

    cluster: str
    replicas: int
    ready_replicas: int
    message: OmitEmpty[str] = ""
    """What it waits for, or what is wrong."""
    reason: OmitEmpty[str] = ""
    """The same, as one CamelCase word."""
    subject: OmitEmpty[str] = ""
    """What the reason blames, such as a webhook, a quota or an object."""


class WorkloadStatus(ConditionedStatus):
    """Where it runs, and how it is doing."""

    replicas: int = 0
    """The sum over all placements."""
    ready_replicas: int = 0
    placements: list[PlacementState] = []
    leaving: OmitEmpty[list[PlacementState]] = []
    """Clusters that still run replicas which are being moved away or removed."""
    obstacle: Obstacle | None = None
    """What is in the way, while the Scheduled condition has the reason Pending or Misplaced."""
    rollout: Progress | None = None
    secrets: OmitEmpty[dict[str, Hidden]] = {}
    """The values of its Secrets. The API never returns this field."""

    @property
    def ready_of_all(self) -> str:
        return f"{self.ready_replicas}/{self.replicas}"

    @property
    def clusters(self) -> list[str]:
        return [placed.cluster for placed in self.placements]


class Workload(Resource):
    """An application that the hub places on the tenant's clusters."""

    kind = Kind(
        "Workload",
        "workloads",
        namespaced=True,
        short_names=("wl",),
        rolled_out=("manifests", "patches"),
        finalizer="tenantry.io/withdraw",
        write_only=(WriteOnly(("status", "secrets")),),
        columns=(
            Column("Ready", lambda workload: workload.status.readiness),
            Column("Replicas", lambda workload: workload.status.ready_of_all),
            Column("Clusters", lambda workload: ",".join(workload.status.clusters)),
            Column("Status", lambda workload: shortened(workload.status.explanation, 100)),
        ),
    )
    size_limits: ClassVar[tuple[SizeLimit, ...]] = WORKLOAD_LIMITS

    spec: WorkloadSpec
    status: WorkloadStatus = Field(default_factory=WorkloadStatus)

    @property
    def target_namespace(self) -> str:
        return self.spec.target_namespace or self.tenant

    def defaulted(self, old: Self | None, views: Views) -> Self:
        tenant, spec = views.view(Tenant).get(self.tenant), self.spec
        if spec.target_namespace is None and (old or tenant):
            first = tenant.spec.namespace_names[0] if tenant else None
            spec = spec.but(target_namespace=old.spec.target_namespace if old else first)

        generation = old.metadata.generation if old else 0
        manifests, vault = secrets.hide(spec.manifests, self.status.secrets, generation)
        spec = spec.but(manifests=manifests)
        if old is None or spec != old.spec:
            vault = secrets.pruned(vault, manifests, generation + 1)
        hidden = self.but(spec=spec, status=self.status.but(secrets=vault))
        return hidden._with_tokens_in_last_applied()

    def _with_tokens_in_last_applied(self) -> Self:
        """kubectl keeps a copy of the file in an annotation, which every reader can see."""
        annotations = dict(self.metadata.annotations)
        applied = last_applied({"metadata": {"annotations": annotations}})
        if applied is None or not lookup(applied, ("spec", "manifests")):
            return self
        applied = assigned(applied, ("spec", "manifests"), self.spec.manifests)
        annotations[LAST_APPLIED[-1]] = orjson.dumps(applied).decode() + "\n"
        return self.with_metadata(annotations=annotations)

    def objections(self, old: Self | None, views: Views) -> Iterator[Cause]:
        yield from self._check_namespace(old, views)
        spec = self.spec
        if old and old.spec.mode != spec.mode:
            yield Cause("spec.mode", "cannot be changed; make a new Workload")
        if len(orjson.dumps(spec.document())) > _MAX_CONTENT_BYTES:
            yield Cause("spec.manifests", f"may take at most {_MAX_CONTENT_BYTES // 1024} KiB")
            return
        for index, key, value in secrets.values_in(spec.manifests):
            if value not in self.status.secrets:
                lost = "stands for a value that is not kept here; give it again"
                cause = lost if value.startswith(secrets.PREFIX) else "is not base64"
                yield Cause(f"spec.manifests[{index}].data[{key}]", cause)
        by_title = {title(manifest): manifest for manifest in spec.manifests}
        for index, patch in enumerate(spec.patches):
            try:
                patch.applied_to(by_title[patch.target])
            except ValueError as error:
                yield Cause(f"spec.patches[{index}]", str(error))
        if spec.mode == "DecideOnly" and spec.rollout:
            yield Cause("spec.rollout", "nothing is rolled out in the mode DecideOnly")
        yield from self._check_spread()
        yield from self._check_clusters_are_named(old, views)

    def _check_clusters_are_named(self, old: Self | None, views: Views) -> Iterator[Cause]:
        """Require `placement.clusters` if the tenant's clusters differ in who has access.

        A Workload already stored without that field can still be edited, but gets no new clusters.
        """
        tenant = views.view(Tenant).get(self.tenant)
        was_unnamed = old is not None and not old.spec.placement.names_clusters
        if tenant is None or was_unnamed or self.spec.placement.names_clusters:
            return
        spec = tenant.effective_spec(views)
        clusters = filter(spec.selects, views.view(Cluster).list())
        if example := first_difference(extra_access(spec.members, self.target_namespace, clusters)):
            yield Cause(
                "spec.placement.clusters",
                f"is required, because the tenant's clusters differ in who has access ({example}); "
                "give names or a selector, or `selector: {}` for all of them",
                "FieldValueRequired",
            )

    def _check_namespace(self, old: Self | None, views: Views) -> Iterator[Cause]:
        tenant, target = views.view(Tenant).get(self.tenant), self.target_namespace
        if tenant is None or tenant.terminating:
            yield Cause("metadata.namespace", f'there is no tenant "{self.tenant}"')
            return
        requested = views.view(TenantNamespace).list(tenant.name)
        own = [*tenant.spec.namespace_names, *(namespace.name for namespace in requested)]
        if old and old.target_namespace != target:
            yield Cause("spec.targetNamespace", "cannot be changed; make a new Workload")
        elif old is None and target not in own:
            cause = f"{quoted(target)} is not one of the tenant's namespaces"
            yield Cause("spec.targetNamespace", cause + suggestion(target, own))
        for index, manifest in enumerate(self.spec.manifests):
            if manifest["metadata"].get("namespace", target) != target:
                cause = f"must be the target namespace, {quoted(target)}, or be left out"
                yield Cause(f"spec.manifests[{index}].metadata.namespace", cause)

    def _check_spread(self) -> Iterator[Cause]:
        placement, controller = self.spec.placement, controller_in(self.spec.manifests)
        least, replicas = placement.spread.least, replicas_in(self.spec.manifests)
        if placement.strategy == "Duplicated" or controller is None:
            return
        if is_indivisible(controller) and (least > 1 or placement.weights):
            what = "a Job" if controller["kind"] == JOB.kind else "replicas that share a claim"
            cause = f"{what} cannot be divided; use Duplicated, or one cluster"
            yield Cause("spec.placement", cause)
        elif 0 < replicas < least:
            cause = f"{replicas} replicas cannot lie on {least} clusters"
            yield Cause("spec.placement.spread", cause)

    def claims(self) -> Iterable[Claim]:
        """Reserves each object's name, so that no two Workloads write the same object."""
        place = f"{self.tenant}/{self.target_namespace}"
        return [
            Claim("object", f"{place}/{title(manifest)}", f"spec.manifests[{index}]")
            for index, manifest in enumerate(self.spec.manifests)
        ]
