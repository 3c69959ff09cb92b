"""The webhook's answers to a member's API server."""

import base64

import orjson

from federation.model.base import Document
from federation.model.quantity import ZERO, Amounts
from tenants.budget.member.webhook.holder import RequestHolder
from tenants.budget.plan.counting import object_size
from tenants.budget.plan.defaulting import defaults_set_on, with_valid_defaults
from tenants.budget.plan.webhook_configuration import DEFAULTS_HOOK, PROBE_ANSWER, PROBE_HOOK
from tenants.kinds.ledger import place


async def review(holder: RequestHolder, cluster: str, hook: str, request: Document) -> Document:
    if hook == PROBE_HOOK:
        return {"warnings": [PROBE_ANSWER]}
    if hook == DEFAULTS_HOOK:
        return _mended_defaults(request["object"])
    where, is_dry_run = place(cluster, request["namespace"]), bool(request.get("dryRun"))
    warning = await holder.admit(where, requested_by(request), dry_run=is_dry_run)
    return {"warnings": [warning]} if warning else {}


def requested_by(request: Document) -> Amounts:
    """What the quota will charge: all of a new object, and what an update adds to the old one."""
    resource = request["resource"]
    new, old = (
        object_size(resource["group"], resource["resource"], document) if document else {}
        for document in (request.get("object"), request.get("oldObject"))
    )
    return {name: more for name, it in new.items() if (more := it - old.get(name, ZERO)) > ZERO}


def _mended_defaults(pod: Document) -> Document:
    spec, mended = pod["spec"], with_valid_defaults(pod["spec"], defaults_set_on(pod))
    patch = [
        {"op": "add", "path": f"/spec/{field}/{index}/resources", "value": container["resources"]}
        for field in ("containers", "initContainers")
        for index, container in enumerate(mended.get(field, ()))
        if container != spec[field][index]
    ]
    encoded = base64.b64encode(orjson.dumps(patch)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if patch else {}
