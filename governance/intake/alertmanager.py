"""`POST /alertmanager`: the receiver for Alertmanager's webhook, version 4."""

import math
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from federation.api.endpoints import Call, Endpoint
from federation.errors import BadRequest, shortened
from federation.model.base import Document
from federation.model.paths import spelled
from federation.model.validation import blamed
from federation.store.store import Store
from governance.intake.inbox import Delivery, Inbox
from governance.kinds.violation import SEVERITIES, Full, Violation

PATH = "/alertmanager"

_HINTS = {"target.cluster: is required": "; add ?cluster=NAME to the URL, or the label cluster"}


class _Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None
    starts_at: str = Field(alias="startsAt")
    fingerprint: str = ""


class _Notification(BaseModel):
    """Only each alert's own status counts. One that is absent, or cut off, has not ended."""

    version: Literal["4"] = "4"
    alerts: list[_Alert]


def alertmanager_endpoint(store: Store) -> Endpoint:
    inbox = Inbox(store, "alertmanager")

    async def answer(call: Call) -> Document:
        try:
            alerts = _Notification.model_validate(call.body).alerts
        except ValidationError as error:
            cause = blamed(error)
            place = spelled(cause.path) or "the body"
            raise BadRequest(f"not from Alertmanager: {place}: {cause}") from None
        cluster = call.query.get("cluster")
        fates = await inbox.take([_delivery(each, cluster) for each in alerts], call.user)
        if overflow := next((each for each in fates if each.result == "overflow"), None):
            raise Full(overflow.cause)  # A 503, since Alertmanager tries again only after a 5xx.
        return {
            "stored": sum(each.result == "stored" for each in fates),
            "duplicates": sum(each.result == "duplicate" for each in fates),
            "rejected": [
                {"alert": at, "cause": each.cause + _HINTS.get(each.cause, "")}
                for at, each in enumerate(fates)
                if each.cause
            ],
        }

    return Endpoint(PATH, answer, needs=("create", Violation.kind.plural), method="POST")


def _delivery(alert: _Alert, cluster: str | None) -> Delivery:
    labels, notes = alert.labels, alert.annotations or {}
    places = ("pod", "uid", "container") if labels.get("pod") else ("node",)
    target = {key: labels.get(key) or None for key in ("namespace", *places)}
    if target.get("container") == "POD":  # As cAdvisor calls the sandbox.
        del target["container"]
    severity = labels.get("severity", "").capitalize()
    spec = {
        "slo": labels.get("slo") or labels.get("alertname"),
        "severity": severity if severity in SEVERITIES else "Info",
        "value": _number(notes.get("value", "")),
        "message": shortened(notes.get("summary", ""), 500),
        "target": target | {"cluster": cluster or labels.get("cluster")},
        "startedAt": alert.starts_at,
        "resolved": alert.status == "resolved",
    }
    return Delivery([alert.fingerprint or labels, alert.starts_at, cluster], spec)


def _number(text: str) -> float | None:
    """Anything else counts as no value, which a policy's condition then says."""
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
