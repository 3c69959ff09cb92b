"""Runtime governance: isolating a pod that breaches an SLO, within limits and reversibly.

A monitoring system reports a Violation (intake/). The hub matches it to a GovernancePolicy and
creates an IsolationTask, which begins once the isolation limits allow it (hub/, plan/). The worker
of the pod's cluster passes the task's orders on (member/) to an agent on the pod's node, which
throttles, cuts off, pauses or kills the pod (node/).
"""
