"""Objects for tests, made the way the API makes them."""

from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import Finding
from federation.model.validation import validated
from federation.runtime.cache import FixedViews
from tenants.kinds.tenant import Tenant
from tenants.plan.intent import gather_intent
from tenants.plan.planning import next_plan


def tenant(name="team", *, old=None, deleted=False, **spec):
    generation = old.metadata.generation + 1 if old else 1
    metadata = {"name": name, "uid": f"uid-{name}", "generation": generation}
    made = validated(Tenant, {"metadata": metadata, "spec": spec}).defaulted(old, FixedViews())
    return made.with_metadata(deletion_timestamp=now()) if deleted else made


def cluster(name, labels=None, *, ready=True, status=None, **spec):
    document = {
        "metadata": {"name": name, "uid": f"uid-{name}", "labels": labels or {}},
        "spec": {"endpoint": f"https://{name}.invalid", "token": "s3cret", **spec},
        "status": {"id": f"id-{name}", **(status or {})},
    }
    made = validated(Cluster, document)
    finding = Finding("Connected", ready, "Probed", "healthy" if ready else "no answer")
    return made.but(status=made.status.but(conditions=made.status.conditions_from([finding], 1)))


def plan_for(wanted, clusters, previous=None, reports=None, sequence=1, *, others=(), at=None):
    intent = wanted and gather_intent(wanted, FixedViews(others), previous)
    return next_plan(intent, previous, clusters, reports or {}, sequence, at or now())


def quota(hard, **more):
    return tenant(quota={"hard": hard, **more}).spec.quota
