"""Converting between a ResourceQuota document and `LiveQuota`, its parsed form. No I/O.

A member cluster's worker uses this when it sets a namespace's quota to its part of the tenant's
budget. The annotation `tenantry.io/terms` records the terms that the worker wrote: the limits, and
the fence, a rising version number from the hub that keeps an old write from undoing a newer one. A
spec that differs from the terms was edited by somebody else.
"""

import orjson
from pydantic import ValidationError

from federation.model.base import Document, Model
from federation.model.paths import lookup
from federation.model.quantity import Amounts, parse_amounts, written
from sync.kube.objects import RESOURCE_QUOTA, labels_of, name_of
from tenants.budget.plan.protocol import LiveQuota, QuotaTerms
from tenants.kinds.ledger import Fence
from tenants.labels import INTERIM_QUOTA, boundary_labels

_TERMS = "tenantry.io/terms"
_MAX_FENCE = 2**53
"""A fence this high cannot have come from the hub, so its annotation is ignored."""


class _Annotation(Model):
    fence: Fence
    hard: Amounts


def read_quota(tenant: str, document: Document) -> LiveQuota:
    hard = parse_amounts(lookup(document, ("spec", "hard")))
    return LiveQuota(
        version=int(document["metadata"]["resourceVersion"]),
        terms=_recorded_terms(document) or QuotaTerms(Fence(), hard),
        hard=hard,
        published=parse_amounts(lookup(document, ("status", "hard"))),
        used=used_in(document),
        labelled=boundary_labels(tenant).items() <= labels_of(document).items(),
        is_interim=name_of(document) == INTERIM_QUOTA,
        uid=document["metadata"]["uid"],
    )


def used_in(quota: Document | None) -> Amounts:
    return parse_amounts(lookup(quota, ("status", "used")))


def quota_document(tenant: str, terms: QuotaTerms, over: Document) -> Document:
    """The quota to write in place of `over`, conditional on its version. Others' additions stay."""
    metadata: Document = over["metadata"]
    recorded = orjson.dumps(_Annotation(fence=terms.fence, hard=terms.hard).document()).decode()
    annotations = metadata.get("annotations", {}) | {_TERMS: recorded}
    labels = metadata.get("labels", {}) | boundary_labels(tenant)
    theirs = {}
    if "spec" in over:
        ours = read_quota(tenant, over).terms.hard
        hard = over["spec"].get("hard", {})
        theirs = {name: limit for name, limit in hard.items() if name not in ours}
    metadata = metadata | {"labels": labels, "annotations": annotations}
    return RESOURCE_QUOTA.new(metadata, spec={"hard": theirs | written(terms.hard)})


def _recorded_terms(document: Document) -> QuotaTerms | None:
    """None if the annotation is missing or unreadable, in which case the quota is written anew."""
    annotation = lookup(document, ("metadata", "annotations", _TERMS)) or ""
    try:
        recorded = _Annotation.model_validate_json(annotation, extra="ignore")
    except ValidationError:
        return None
    is_sane = max(recorded.fence.epoch, recorded.fence.sequence) < _MAX_FENCE
    return QuotaTerms(recorded.fence, recorded.hard) if is_sane else None
