from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.audit.chain import Chain
from federation.audit.retention import SealedRecords, counted_against, plan_removal
from federation.kinds.audit import AuditChain, AuditRecord
from federation.model.clock import now
from federation.model.resource import ObjectMeta
from federation.store import writes
from tests.builders import cluster, tenant

CHAIN = Chain(b"k" * 32)
TENANTS = {name: tenant(name) for name in "ab"}


class Log:
    def __init__(self):
        self.records, self.index = {}, SealedRecords()
        self.ends = AuditChain(metadata=ObjectMeta(name="ends"))

    def write(self, owner):
        about, role = TENANTS.get(owner, TENANTS["a"]), "admin" if owner == "admin" else "tenant"
        record = writes.create(AuditRecord.of(about, "patch", actor="ada", role=role)).after
        seal = CHAIN.link(self.ends.newest, record.document())
        self.records[seal.sequence] = record.but(seal=seal)
        self.ends = self.ends.but(newest=seal)
        self.index.add(self.records[seal.sequence])

    def sweep(self, max_count, max_age=timedelta(days=1)):
        expired = self.index.expired(now() - max_age, max_count)
        removal = plan_removal(expired, self.index, self.records.get, CHAIN, self.ends.dropped)
        self.records |= removal.with_new_gaps
        self.ends = self.ends.but(dropped=removal.dropped)
        for number in removal.deleted:
            del self.records[number]
            self.index.remove(number)

    def problems(self):
        documents = [record.document() for record in self.records.values()]
        return list(CHAIN.problems(CHAIN.signed(self.ends), documents))


def log_of(steps):
    log = Log()
    for step in steps:
        log.sweep(max_count=2) if step == "sweep" else log.write(step)
    log.sweep(max_count=2)
    return log


STEPS = st.lists(st.sampled_from(["a", "a", "b", "admin", "sweep"]), min_size=1, max_size=30)


@given(STEPS)
def test_each_tenant_keeps_its_newest_records_and_admins_keep_all(steps):
    log = log_of(steps)

    written = list(enumerate((step for step in steps if step != "sweep"), start=1))
    numbers = {who: [n for n, owner in written if owner == who] for who in ("a", "b", "admin")}
    assert sorted(log.records) == sorted(numbers["a"][-2:] + numbers["b"][-2:] + numbers["admin"])
    assert log.problems() == []

    log.sweep(max_count=2, max_age=timedelta(days=-1))
    assert (log.records, log.problems()) == ({}, [])


@given(STEPS, st.randoms(), st.booleans())
def test_no_later_sweep_covers_up_a_removed_or_altered_record(steps, dice, removes):
    log = log_of(["a", *steps])
    victim = dice.choice(sorted(log.records))
    record = log.records.pop(victim)
    if removes:
        log.index.remove(victim)
    else:
        log.records[victim] = record.but(spec=record.spec.but(actor="somebody-else"))

    for owner in "aaabbb":
        log.write(owner)
    log.sweep(max_count=1)
    log.sweep(max_count=1, max_age=timedelta(days=-1))

    assert log.problems()
    assert log.ends.dropped.sequence < victim


@pytest.mark.parametrize(
    ("about", "action", "more", "owner"),
    [
        (tenant("a"), "patch", {"actor": "ada", "role": "tenant"}, "a"),
        (tenant("a"), "patch", {"actor": "flux", "role": "gitops"}, None),
        (tenant("a"), "patch", {"actor": "stored-by-the-release"}, None),
        (tenant("a"), "report", {"actor": "alertmanager"}, "a"),
        (tenant("a"), "withdraw-access", {}, "a"),
        (cluster("eu"), "leave", {}, None),
        (cluster("eu"), "delete", {"actor": "agent:eu"}, "user agent:eu"),
    ],
)
def test_only_what_a_tenant_can_cause_is_limited_by_count(about, action, more, owner):
    assert counted_against(AuditRecord.of(about, action, **more).spec) == owner
