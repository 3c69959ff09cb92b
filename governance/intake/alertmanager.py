"""`POST /alertmanager`: the hub's receiver for version 4 of Alertmanager's webhook.

Each alert becomes a Violation: a record that a tenant's pod breaches an SLO, for which a policy may
isolate the pod. The alert's labels name the pod, and the URL or a label names the cluster.
"""

import math
from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from federation.api.endpoints import Call, Endpoint
from federation.errors import BadRequest, shortened
from federation.model.base import Document
from federation.model.paths import format_path
from federation.model.validation import as_field_error
from federation.store.store import Store
from governance.intake.inbox import Delivery, Inbox
from governance.kinds.violation import SEVERITIES, TooManyViolations, Violation

PATH = "/alertmanager"

_CLUSTER_HINT = "; add ?cluster=NAME to the URL, or the label cluster"


class _Alert(BaseModel):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None
    starts_at: str = Field(alias="startsAt")
    fingerprint: str = ""


class _Notification(BaseModel):
    """Only each alert's own status counts. An alert that is left out or truncated has not ended."""

    version: Literal["4"] = "4"
    alerts: list[_Alert]


def alertmanager_endpoint(store: Store) -> Endpoint:
    inbox = Inbox(store, "alertmanager")

    async def answer(call: Call) -> Document:
        try:
            alerts = _Notification.model_validate(call.body).alerts
        except ValidationError as error:
            cause = as_field_error(error)
            place = format_path(cause.path) or "the body"
            raise BadRequest(f"not from Alertmanager: {place}: {cause}") from None
        cluster = call.query.get("cluster")
        results = await inbox.save([_delivery(alert, cluster) for alert in alerts], call.user)
        rejected = []
        for index, (alert, result) in enumerate(zip(alerts, results, strict=True)):
            if result.outcome == "overflow":  # A 503, since Alertmanager retries only after a 5xx.
                raise TooManyViolations(result.cause)
            if result.outcome == "rejected":
                hint = "" if cluster or alert.labels.get("cluster") else _CLUSTER_HINT
                rejected.append({"alert": index, "cause": result.cause + hint})
        counts = Counter(result.outcome for result in results)
        return {"stored": counts["stored"], "duplicates": counts["duplicate"], "rejected": rejected}

    return Endpoint(PATH, answer, needs=("create", Violation.kind.plural), method="POST")


def _delivery(alert: _Alert, cluster: str | None) -> Delivery:
    labels, annotations = alert.labels, alert.annotations or {}
    target_labels = ("pod", "uid", "container") if labels.get("pod") else ("node",)
    target = {key: labels.get(key) or None for key in ("namespace", *target_labels)}
    if target.get("container") == "POD":  # This is cAdvisor's name for the pod's sandbox.
        del target["container"]
    severity = labels.get("severity", "").capitalize()
    spec = {
        "slo": labels.get("slo") or labels.get("alertname"),
        "severity": severity if severity in SEVERITIES else "Info",
        "value": _number(annotations.get("value", "")),
        "message": shortened(annotations.get("summary", ""), 500),
        "target": target | {"cluster": cluster or labels.get("cluster")},
        "startedAt": alert.starts_at,
        "resolved": alert.status == "resolved",
    }
    return Delivery([alert.fingerprint or labels, alert.starts_at, cluster], spec)


def _number(text: str) -> float | None:
    """Text that is not a finite number counts as no value."""
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
