"""Answering the AdmissionReviews that a member's API server sends to the quota webhook.

There are three hooks, and all of them allow the request. The probe hook shows that the API server
can reach this server. The defaults hook corrects LimitRange defaults that would make a pod invalid.
The quota hook delays a request until its namespace's ResourceQuota has room for it, while the hub
moves more of the tenant's budget there. This runs in the hub, or in the pull agent inside the
member cluster. A slot is one namespace on one cluster.
"""

import base64

import orjson

from federation.model.base import Document
from federation.model.quantity import Amounts
from tenants.budget.member.webhook.holder import RequestHolder
from tenants.budget.plan.counting import object_size
from tenants.budget.plan.defaulting import defaults_set_on, with_valid_defaults
from tenants.budget.plan.resources import increase
from tenants.budget.plan.webhook_configuration import DEFAULTS_HOOK, PROBE_ANSWER, PROBE_HOOK
from tenants.kinds.ledger import slot_key


async def review(holder: RequestHolder, cluster: str, hook: str, request: Document) -> Document:
    if hook == PROBE_HOOK:
        return {"warnings": [PROBE_ANSWER]}
    if hook == DEFAULTS_HOOK:
        return _defaults_patch(request["object"])
    slot, is_dry_run = slot_key(cluster, request["namespace"]), bool(request.get("dryRun"))
    warning = await holder.admit(slot, requested_by(request), dry_run=is_dry_run)
    return {"warnings": [warning]} if warning else {}


def requested_by(request: Document) -> Amounts:
    """What the quota will charge: all of a new object, and what an update adds to the old one."""
    resource = request["resource"]
    new, old = (
        object_size(resource["group"], resource["resource"], document) if document else {}
        for document in (request.get("object"), request.get("oldObject"))
    )
    return increase(old, new)


def _defaults_patch(pod: Document) -> Document:
    spec, corrected = pod["spec"], with_valid_defaults(pod["spec"], defaults_set_on(pod))
    patch = [
        {"op": "add", "path": f"/spec/{field}/{index}/resources", "value": container["resources"]}
        for field in ("containers", "initContainers")
        for index, container in enumerate(corrected.get(field, ()))
        if container != spec[field][index]
    ]
    encoded = base64.b64encode(orjson.dumps(patch)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if patch else {}
