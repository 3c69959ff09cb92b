"""When a worker's observation is worth a report, each of which is a write to etcd."""

from dataclasses import dataclass

from tenants.kinds.report import Observation

_PATIENCE = 2.0
"""How long a wait goes unreported. Most end within milliseconds."""
_USAGE_INTERVAL = 0.25
"""A burst of pods is reported this often, or less often if the report is long."""
_NAMESPACES_A_SECOND = 400


@dataclass
class Pacing:
    _waiting_since: float | None = None
    _reported_at: float = float("-inf")

    def delay(
        self, seen: Observation, last: Observation, moment: float, *, urgent: bool
    ) -> float | None:
        """None if there is no news, 0 to report it now, or else the seconds until it is due."""
        if seen.state != "Progressing" or urgent:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = moment
        if all(getattr(seen, field) == getattr(last, field) for field in seen.model_fields_set):
            return None

        due = moment
        if (seen.sequence, seen.state) == (last.sequence, last.state):
            due = self._reported_at + max(
                _USAGE_INTERVAL, len(seen.namespaces) / _NAMESPACES_A_SECOND
            )
        elif self._waiting_since is not None:
            due = self._waiting_since + _PATIENCE
        if due > moment:
            return due - moment
        self._reported_at = moment
        return 0
