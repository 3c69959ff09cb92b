"""Policies, violations and tasks, made the way the hub makes them."""

import itertools
from datetime import UTC, datetime, timedelta

from federation.model.resource import ObjectMeta
from federation.model.validation import validated
from governance.kinds.policy import GovernancePolicy
from governance.kinds.report import IsolationReport, IsolationReportStatus, Preflight
from governance.kinds.task import IsolationTask, PinnedPod, TaskSpec, TaskStatus
from governance.kinds.violation import Target, Violation
from testbed.samples import governance_policy

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
PAUSE, DESTROY = {"type": "Pause"}, {"type": "Destroy"}

_serial = itertools.count()


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def policy(name="cpu", actions=(PAUSE,), **spec):
    made = validated(GovernancePolicy, governance_policy(name, *actions, **spec))
    return made.with_metadata(uid=f"uid-{name}", generation=1)


def violation(pod="web", severity="Critical", **spec):
    name, target = f"v{next(_serial)}", {"cluster": "eu", "namespace": "team", "pod": pod}
    metadata = {"name": name, "namespace": "team", "uid": name, "creationTimestamp": NOON}
    spec = {"slo": "cpu", "severity": severity, "target": target} | spec
    return validated(Violation, {"metadata": metadata, "spec": spec})


def pinned(pod):
    return PinnedPod(namespace="team", name=pod, uid=pod, node="node")


def task(pod="web", severity="Critical", breached=0, status=None, **rules):
    spec = TaskSpec(
        policy="cpu",
        revision="1",
        rules=policy(**rules).spec.rules,
        slo="cpu",
        severity=severity,
        target=Target(cluster="eu", namespace="team", pod=pod),
        breached_at=at(breached),
    )
    metadata = ObjectMeta(name=pod, namespace="team")
    return IsolationTask(metadata=metadata, spec=spec, status=TaskStatus(**status or {}))


def active(pod="web", **rules):
    return task(pod, status={"phase": "Active", "started_at": NOON, "pods": [pinned(pod)]}, **rules)


def report(pod, tenant_pods=100, **seen):
    preflight = Preflight(pods=[pinned(pod)], tenant_pods=tenant_pods, **seen)
    metadata = ObjectMeta(name=pod, namespace="team")
    return IsolationReport(metadata=metadata, status=IsolationReportStatus(sighting=preflight))
