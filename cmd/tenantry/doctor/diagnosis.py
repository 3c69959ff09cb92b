"""Grouping the symptoms that `tenantry doctor` finds into problems, one for each cause. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import is_restore_pending
from federation.model.resource import Resource
from federation.runtime.cache import FixedViews
from federation.vitals import Vitals
from tenantry.doctor import causes
from tenantry.doctor.chain import Cause, Link, Problem, Symptom
from tenantry.doctor.symptoms import SymptomFinder, subject_of
from tenants.kinds.tenant import Tenant


@dataclass(frozen=True)
class Evidence:
    views: FixedViews
    """The hub's objects, as far as the user may read them."""
    vitals: Vitals | None
    """The health of etcd and the replicas. None if the user may not see it."""


def diagnose(evidence: Evidence, only: Resource | None = None) -> list[Problem]:
    """The problems of the hub, or of one object. The first is the one to mend first."""
    views, vitals = evidence.views, evidence.vitals
    missing_scheduler = causes.of_a_missing_role("scheduler", vitals) if vitals else None
    symptoms = [*SymptomFinder(views, missing_scheduler).symptoms()]
    if only:
        symptoms = [symptom for symptom in symptoms if _concerns(symptom, only)]
    pending_restore = causes.PENDING_RESTORE if is_restore_pending(views) else None
    if blocker := (vitals and causes.of_the_hub(vitals)) or pending_restore:
        return [Problem(blocker, symptoms, stops_everything=True)]
    problems = {cause: Problem(cause) for cause in _early_warnings(vitals, only)}
    for symptom in symptoms:
        problems.setdefault(symptom.cause, Problem(symptom.cause)).symptoms.append(symptom)
    return sorted(problems.values(), key=lambda problem: (problem.cause.link, problem.cause.place))


def _concerns(symptom: Symptom, only: Resource) -> bool:
    if isinstance(only, Cluster):
        return symptom.cause.place == only.name
    is_in_tenant = isinstance(only, Tenant) and symptom.subject.split("/")[1:-1] == [only.name]
    return is_in_tenant or symptom.subject == subject_of(only)


def _early_warnings(vitals: Vitals | None, only: Resource | None) -> Iterator[Cause]:
    """Faults of the hub that may have no symptom yet."""
    if vitals and only is None:
        yield from filter(None, [causes.of_a_missing_role("scheduler", vitals)])
        if vitals.space and vitals.space.problem:
            yield Cause(Link.ETCD, "", *vitals.space.cause_and_fix)
        for url, complaints in vitals.etcd.items():
            if complaints:
                what = f"the endpoint {url} is not healthy: {'; '.join(complaints)}"
                yield Cause(Link.ETCD, "", what, "mend it before another fails")
