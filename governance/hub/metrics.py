"""The hub's Prometheus metrics about Violations and IsolationTasks.

A Violation reports that a tenant's pod breaches an SLO. Routing matches it to a policy and an
IsolationTask, which throttles, cuts off, pauses or kills the pod. A step is one change to a task's
status, and an order tells the member cluster which of the task's actions must be in force.
"""

import collections
from collections.abc import Iterator
from typing import get_args

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily

from federation.runtime.metrics import ViewCollector
from governance.kinds.policy import settings_in
from governance.kinds.task import IsolationTask, Phase
from governance.kinds.violation import Violation
from governance.plan.steps import Step

RECEIVED = Counter(
    "tenantry_violations_received", "From Alertmanager and NATS, by fate.", ["source", "result"]
)
MATCHES = Counter("tenantry_violation_matches", "Violations routed.", ["severity", "result"])
MATCH_DURATION = Histogram(
    "tenantry_violation_match_duration_seconds", "From being stored until being routed."
)
_STEPS = Counter("tenantry_isolation_steps", "Steps of isolations.", ["action", "result"])
EXECUTION_DURATION = Histogram(
    "tenantry_isolation_execution_duration_seconds", "From an order to its outcome.", ["action"]
)


def count_step(step: Step) -> None:
    if step.action:
        _STEPS.labels(step.action, step.result).inc()


class GovernanceCollector(ViewCollector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        view = self.views.view
        phases = collections.Counter(task.status.phase for task in view(IsolationTask).list())
        tasks = GaugeMetricFamily("tenantry_isolation_tasks", "By phase.", labels=["phase"])
        for phase in get_args(Phase):
            tasks.add_metric([phase], phases[phase])
        states = collections.Counter(violation.shown_state for violation in view(Violation).list())
        violations = GaugeMetricFamily("tenantry_violations", "Not resolved.", labels=["state"])
        for state in ("Waiting", "Matched", "Unmatched"):
            violations.add_metric([state], states[state])
        paused = settings_in(self.views).paused
        yield from (tasks, violations)
        yield GaugeMetricFamily("tenantry_isolation_paused", "1 while it is paused.", paused)
