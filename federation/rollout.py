"""Decides which member clusters get an object's changed spec next, in a staged rollout. No I/O.

A rollout divides the clusters into ordered groups, called waves. The clusters of a wave get the new
version together. Once all of them are ready, and have stayed ready for the wave's soak time, the
next wave starts. A failure in this or an earlier wave stops the rollout where it is.

A version is a digest of the settings that are rolled out. The hub controllers that decide what each
cluster gets call `advance` on each reconcile, and store the `Progress` that it returns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

from federation.errors import some
from federation.kinds.cluster import Cluster, ClusterChoice
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Duration, Timestamp, parse_duration
from federation.model.resource import Resource

PAUSED_ANNOTATION = "tenantry.io/rollout-paused"

Phase = Literal["Progressing", "Soaking", "Paused", "Failed", "Complete"]


class Wave(Model):
    """Clusters that take a change together."""

    clusters: ClusterChoice
    """A cluster belongs to the first wave that matches it."""
    soak: Duration | None = None
    """How long all of them must have been ready before the next wave starts."""


class Rollout(Model):
    """The order in which clusters take a change."""

    waves: Annotated[list[Wave], Field(max_length=20)]
    """Clusters that no wave matches come last."""


class Progress(Model):
    """How far a change has come."""

    target: str
    """A digest of the settings that are being rolled out."""
    stable: str
    """A digest of the last settings that reached every cluster."""
    phase: Phase = "Complete"
    """Whether the change is moving, is waiting, has been stopped, or has reached every cluster."""
    wave: OmitEmpty[int] = 0
    """How many waves have passed."""
    soak_ends: Timestamp | None = None
    """When the current wave will have been ready for long enough."""
    message: OmitEmpty[str] = ""
    """What the rollout is waiting for, or what has stopped it."""


@dataclass(frozen=True)
class ClusterRolloutState:
    """The version that a cluster has been given, and whether it is ready or failing with it."""

    version: str | None = None
    ready: bool = False
    failure: str | None = None


def is_paused(*resources: Resource | None) -> bool:
    annotations = (resource.metadata.annotations for resource in resources if resource)
    return any(values.get(PAUSED_ANNOTATION) == "true" for values in annotations)


def advance(
    target: str,
    progress: Progress | None,
    rollout: Rollout | None,
    clusters: Sequence[Cluster],
    states: Mapping[str, ClusterRolloutState],
    *,
    fleet: Sequence[Cluster],
    paused: bool,
    now: datetime,
) -> tuple[Progress, dict[str, str]]:
    """Return the next progress, and the version that each cluster should have.

    `clusters` are those that the object is placed on, and `fleet` is every registered cluster. An
    object's first version goes everywhere at once, since there is nothing yet for it to break.
    """
    all_names = [cluster.name for cluster in clusters]
    complete = Progress(target=target, stable=target), dict.fromkeys(all_names, target)
    if progress is None or (progress.target == target and progress.phase == "Complete"):
        return complete
    if progress.target != target:
        progress = Progress(target=target, stable=progress.stable)
    versions = {name: states[name].version or progress.stable for name in all_names}
    if paused and set(versions.values()) - {target}:
        return progress.but(phase="Paused", soak_ends=None, message="paused"), versions
    if rollout is None or not rollout.waves:
        return complete

    # A wave may well match none of this object's clusters. A wave that matches no cluster in the
    # whole fleet is a mistake.
    for number, wave in enumerate(rollout.waves, start=1):
        if not any(map(wave.clusters.matches, fleet)):
            message = f"wave {number} matches no registered cluster; mend or remove it"
            return progress.but(phase="Failed", soak_ends=None, message=message), versions

    waves = _clusters_by_wave(rollout, clusters)
    reached: list[str] = []
    for index, (names, soak) in enumerate(waves):
        reached += names
        versions |= dict.fromkeys(names, target)
        if index < progress.wave or not names:
            continue
        # Earlier waves are watched too: a canary that fails late still stops the rest.
        blocker = _blocker(target, {name: states[name] for name in reached})
        if blocker is None and set(versions.values()) == {target}:
            return complete
        soak_ends = (progress.soak_ends if index == progress.wave else None) or now + soak
        if blocker or now < soak_ends:
            phase, cause = blocker or ("Soaking", f"soaking until {soak_ends:%H:%M:%S} UTC")
            message = f"wave {index + 1} of {len(waves)}: {cause}"
            until = None if blocker else soak_ends
            return progress.but(phase=phase, wave=index, soak_ends=until, message=message), versions
    return complete


def _clusters_by_wave(
    rollout: Rollout, clusters: Sequence[Cluster]
) -> list[tuple[list[str], timedelta]]:
    """The names of each wave's clusters, and its soak time. Unmatched clusters form a last wave."""
    waves, remaining = [], {cluster.name: cluster for cluster in clusters}
    for wave in rollout.waves:
        names = sorted(name for name in remaining if wave.clusters.matches(remaining[name]))
        waves.append((names, parse_duration(wave.soak or "0")))
        remaining = {name: remaining[name] for name in remaining.keys() - names}
    return [*waves, (sorted(remaining), timedelta())] if remaining else waves


def _blocker(target: str, states: Mapping[str, ClusterRolloutState]) -> tuple[Phase, str] | None:
    """The phase and the cause, if these clusters are not all ready with the target version."""
    updated = {name: state for name, state in states.items() if state.version == target}
    if failed := [f"{name}: {state.failure}" for name, state in updated.items() if state.failure]:
        return "Failed", f"stopped by {some(failed, limit=2, separator='; ')}"
    if awaited := [name for name in states if not (name in updated and updated[name].ready)]:
        return "Progressing", f"waiting for {some(awaited)}"
    return None
