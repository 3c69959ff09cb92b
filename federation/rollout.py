"""Taking a change to clusters wave by wave: one pure decision, for any kind that rolls out."""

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
    wave: OmitEmpty[int] = 0
    """How many waves have passed."""
    soak_ends: Timestamp | None = None
    message: OmitEmpty[str] = ""


@dataclass(frozen=True)
class Standing:
    """What a cluster has been given, and how it is doing with that."""

    version: str | None = None
    ready: bool = False
    failure: str | None = None


def is_paused(*resources: Resource | None) -> bool:
    return any(
        each and each.metadata.annotations.get(PAUSED_ANNOTATION) == "true" for each in resources
    )


def advance(
    target: str,
    progress: Progress | None,
    rollout: Rollout | None,
    clusters: Sequence[Cluster],
    standings: Mapping[str, Standing],
    *,
    fleet: Sequence[Cluster],
    paused: bool,
    now: datetime,
) -> tuple[Progress, dict[str, str]]:
    """The next progress, and the version that each cluster is to have.

    The first version of anything goes everywhere at once: there is nothing yet that it could break.
    """
    complete = Progress(target=target, stable=target), {each.name: target for each in clusters}
    if progress is None or (progress.target == target and progress.phase == "Complete"):
        return complete
    if progress.target != target:
        progress = Progress(target=target, stable=progress.stable)
    versions = {each.name: standings[each.name].version or progress.stable for each in clusters}
    if paused and set(versions.values()) - {target}:
        return progress.but(phase="Paused", soak_ends=None, message="paused"), versions
    if rollout is None or not rollout.waves:
        return complete

    # One that misses only this object's clusters is usual. One that misses all is a mistake.
    for number, wave in enumerate(rollout.waves, start=1):
        if not any(map(wave.clusters.matches, fleet)):
            message = f"wave {number} matches no registered cluster; mend or remove it"
            return progress.but(phase="Failed", soak_ends=None, message=message), versions

    waves = _grouped(rollout, clusters)
    reached: list[str] = []
    for index, (names, soak) in enumerate(waves):
        reached += names
        versions |= dict.fromkeys(names, target)
        if index < progress.wave or not names:
            continue
        # Earlier waves are watched too: a canary that fails late still stops the rest.
        hold_up = _hold_up(target, {name: standings[name] for name in reached})
        if hold_up is None and set(versions.values()) == {target}:
            return complete
        soak_ends = (progress.soak_ends if index == progress.wave else None) or now + soak
        if hold_up or now < soak_ends:
            phase, cause = hold_up or ("Soaking", f"soaking until {soak_ends:%H:%M:%S} UTC")
            message = f"wave {index + 1} of {len(waves)}: {cause}"
            until = None if hold_up else soak_ends
            return progress.but(phase=phase, wave=index, soak_ends=until, message=message), versions
    return complete


def _grouped(rollout: Rollout, clusters: Sequence[Cluster]) -> list[tuple[list[str], timedelta]]:
    waves, left = [], sorted(clusters, key=lambda each: each.name)
    for wave in rollout.waves:
        names = [each.name for each in left if wave.clusters.matches(each)]
        waves.append((names, parse_duration(wave.soak or "0")))
        left = [each for each in left if each.name not in names]
    return [*waves, ([each.name for each in left], timedelta())] if left else waves


def _hold_up(target: str, standings: Mapping[str, Standing]) -> tuple[Phase, str] | None:
    given = {name: each for name, each in standings.items() if each.version == target}
    if failed := [f"{name}: {each.failure}" for name, each in given.items() if each.failure]:
        return "Failed", f"stopped by {some(failed, limit=2, separator='; ')}"
    if awaited := [name for name in standings if not (name in given and given[name].ready)]:
        return "Progressing", f"waiting for {some(awaited)}"
    return None
