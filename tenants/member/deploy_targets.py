"""The namespaces in which a tenant's deployer account needs its RoleBinding.

The deployer account is the user that a member cluster's worker impersonates to apply a tenant's
Workloads. The worker's tenant controller writes that binding, but only the workloads feature knows
where Workloads are deployed. The two share one `DeployTargets` in each member, so that neither
imports the other.
"""

from collections.abc import Callable

from federation.runtime.tasks import Subscribers


class DeployTargets:
    def __init__(self) -> None:
        self.namespaces_of: Callable[[str], set[str]] = lambda tenant: set()
        """The workloads feature replaces this before any controller runs."""
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified with a tenant whose namespaces have changed."""
