"""The hub never grants past the budget, and demand within it is met in the end."""

import random

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from federation.model.quantity import ZERO, exceeding, highest, lowest, total, written
from tenants.budget.plan.ledger import SlotObservation, new_ledger, rebalance
from tenants.budget.plan.protocol import RECOUNT
from tenants.kinds.ledger import cluster_of
from tenants.kinds.quota_request import SlotRequest
from tenants.kinds.report import NamespaceUsage, QuotaAsk
from tests.builders import quota
from tests.tenants.budget.plan.simulation import POD, Namespace, Worker, pods

PLACES = ["eu/a", "eu/b", "us/a"]
MOST = 12


def whole_pods(amounts):
    return pods(min(amounts.get(name, ZERO).milli // size.milli for name, size in POD.items()))


class Federation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.network, self.late_reports, self.lost = 1.0, [], [], set()
        self.quota, self.direct, self.requests = quota(written(pods(MOST))), set(), {}
        self.namespaces = {where: Namespace() for where in PLACES}
        self.reports = {where: NamespaceUsage(name=where, phase="Active") for where in PLACES}
        self.books = new_ledger("uid", 1, empty=PLACES, awaited=())
        self.balance()
        self.workers, self.rivals = (
            {at: Worker(self, it, self.books.entries[at]) for at, it in self.namespaces.items()}
            for _ in range(2)
        )

    @initialize(goes_idle=st.booleans(), direct=st.sets(st.sampled_from(PLACES)))
    def choose_the_kind_of_load(self, goes_idle, direct):
        """In the `direct` slots demand comes through the webhook, and not from Events."""
        self.direct = direct
        for namespace in self.namespaces.values():
            namespace.goes_idle = goes_idle

    @rule(where=st.sampled_from(PLACES), seed=st.integers())
    def a_node_is_drained(self, where, seed):
        namespace = self.namespaces[where]
        for _ in range(namespace.seen // 2):
            namespace.evict(self.now)
        self.things_happen(seed)

    @rule(wanted=st.lists(st.integers(0, MOST + 2), min_size=3, max_size=3), seed=st.integers())
    def demand_changes(self, wanted, seed):
        for namespace, count in zip(self.namespaces.values(), wanted, strict=True):
            namespace.wanted = count
        self.things_happen(seed)

    @rule(
        size=st.integers(0, MOST),
        weight=st.integers(1, 4),
        mode=st.sampled_from(["Dynamic", "Dynamic", "Static"]),
    )
    def the_budget_changes(self, size, weight, mode):
        self.quota = quota(
            written(pods(size)), mode=mode, clusters=[{"name": "eu", "weight": weight}]
        )

    @rule(lost=st.sets(st.sampled_from(["eu", "us"]), max_size=1))
    def the_hub_believes_a_cluster_lost(self, lost):
        self.lost = lost

    @rule(seed=st.integers())
    def things_happen(self, seed):
        dice = random.Random(seed)
        for _ in range(1500):
            where = dice.choice(PLACES)
            namespace, worker, rival = (
                self.namespaces[where],
                self.workers[where],
                self.rivals[where],
            )
            fails = dice.random() < 0.03
            member_steps = {namespace.admit: 10, namespace.publish: 8, namespace.end_a_pod: 4}
            member_steps |= {namespace.land: 3, namespace.notice: 3, namespace.finish_admission: 10}
            member_steps |= {namespace.publish_interim: 8, namespace.evict: 3}
            if dice.random() < 0.4:
                dice.choices(list(member_steps), member_steps.values())[0](self.now)
            else:
                self.hub_step(dice, where, worker, rival, fails)
            self.check(where)

    def hub_step(self, dice, where, worker, rival, fails):
        steps = {
            lambda: worker.advance(fails=fails): 30,
            worker.catch_up: 15,
            lambda: self.inform(worker, where): 6,
            lambda: self.report(worker, where, late=fails): 6,
            self.balance: 2,
            lambda: self.pass_time(dice.choice([0.02, 0.02, 0.06, 0.3, 6 if fails else 0])): 6,
            worker.crash: 0.3,
            lambda: rival.advance(fails=fails): 4,
            rival.catch_up: 2,
            lambda: self.inform(rival, where): 0.3,
            lambda: self.report(rival, where, late=True): 0.3,
            lambda: self.deliver_something_old(dice): 1.5,
        }
        dice.choices(list(steps), steps.values())[0]()

    def inform(self, worker, where):
        worker.known = self.books.entries[where]

    def report(self, worker, where, *, late=False):
        (live, _), namespace = worker.cached(), self.namespaces[where]
        missing = namespace.wanted - namespace.admitted
        asks = [QuotaAsk(owner="web", each=POD, count=missing)] if missing > 0 else []
        if where in self.direct:
            self.requests[where] = [SlotRequest(used=pods(namespace.admitted), asks=asks)]
        usage = NamespaceUsage(
            name=where,
            phase="Active",
            granted=live.published if live else {},
            used=live.used if live else {},
            kept=pods(namespace.admitted + namespace.being_replaced),
            receipt=worker.receipt,
            asks=[] if where in self.direct else asks,
        )
        if late:
            self.late_reports.append((where, usage))
        else:
            self.reports[where] = usage

    def deliver_something_old(self, dice):
        if self.network and dice.random() < 0.8:
            dice.choice(self.network[-12:])()
        elif self.late_reports:
            where, usage = dice.choice(self.late_reports)
            self.reports[where] = usage

    def pass_time(self, seconds):
        self.now += seconds
        for namespace in self.namespaces.values():
            namespace.pass_time(self.now)

    def balance(self):
        sights = {
            where: SlotObservation(
                "Active",
                usage,
                reachable=cluster_of(where) not in self.lost,
                requests=self.requests.get(where, ()),
            )
            for where, usage in self.reports.items()
        }
        before, self.books = (
            self.books,
            rebalance(self.quota, self.books, sights, is_quiet=round(self.now) % 3 == 0),
        )
        self.check_the_order(before, sights)
        holds = total(self.books.holds().values())
        for where, entry in self.books.entries.items():
            for name in exceeding(entry.target, before.entries[where].target):
                assert holds[name] <= self.quota.hard[name]

    def check_the_order(self, before, sights):
        """While the budget covers what runs, no demand takes a share below that."""
        running = {
            where: highest(
                sight.used, whole_pods(lowest(sight.usage.kept, before.entries[where].hold))
            )
            for where, sight in sights.items()
        }
        holds = total(entry.hold for entry in before.entries.values())
        is_all_held = not any(
            exceeding(it.used, before.entries[at].hold) for at, it in sights.items()
        )
        if self.quota.is_dynamic and is_all_held and not exceeding(holds, self.quota.hard):
            for where, entry in self.books.entries.items():
                had = lowest(running[where], before.entries[where].target)
                assert not exceeding(had, entry.target)

    def exposure(self, where):
        """The most that a namespace could come to use if the hub stopped for good."""
        namespace = self.namespaces[where]
        main = namespace.quotas.main
        if main is None:
            return pods(namespace.admitted)
        limit = {
            name: it for name, it in highest(main.hard, main.published).items() if name != RECOUNT
        }
        return highest(limit, pods(namespace.admitted + namespace.room))

    def check(self, where):
        assert not exceeding(self.exposure(where), self.books.entries[where].hold)
        assert sum(each.admitted for each in self.namespaces.values()) <= MOST

    def teardown(self):
        self.lost = set()
        for _ in range(400):
            self.a_fair_round()
        wanted = sum(each.wanted for each in self.namespaces.values())
        admitted = sum(each.admitted for each in self.namespaces.values())
        size = self.quota.hard["pods"].milli // 1000
        if self.quota.is_dynamic:
            assert admitted >= min(wanted, size)
        assert not any(namespace.quotas.interim for namespace in self.namespaces.values())
        books, writes = self.books, len(self.network)
        for _ in range(20):
            self.a_fair_round()
        assert (self.books, len(self.network)) == (books, writes)

    def a_fair_round(self):
        self.pass_time(0.1)
        changed = False
        for where, namespace in self.namespaces.items():
            worker, before = self.workers[where], self.reports[where]
            for step in (
                namespace.end_a_pod,
                namespace.admit,
                namespace.finish_admission,
                namespace.land,
                namespace.notice,
                namespace.publish,
                namespace.publish_interim,
            ):
                step(self.now)
            worker.catch_up()
            self.inform(worker, where)
            for _ in range(3):
                worker.advance()
            self.report(worker, where)
            self.check(where)
            changed |= self.reports[where] != before
        if changed or round(self.now * 10) % 10 == 0:
            self.balance()


TestFederation = Federation.TestCase
TestFederation.settings = settings(max_examples=40, stateful_step_count=12, phases=[Phase.generate])


def test_no_slot_keeps_room_for_half_of_a_replacement_after_the_budget_shrinks():
    federation = Federation()
    federation.choose_the_kind_of_load(direct={"eu/b"}, goes_idle=False)
    federation.demand_changes(seed=2705, wanted=[10, 3, 4])
    federation.the_budget_changes(mode="Dynamic", size=10, weight=1)
    federation.things_happen(seed=-17070)
    federation.things_happen(seed=-306686)
    federation.the_budget_changes(mode="Static", size=2, weight=2)
    federation.the_budget_changes(mode="Dynamic", size=9, weight=1)
    federation.things_happen(seed=-215)
    federation.demand_changes(seed=18449963, wanted=[11, 9, 14])
    federation.demand_changes(seed=-700_304_155_487_543_168, wanted=[4, 9, 12])
    federation.things_happen(seed=-2410)
    federation.things_happen(seed=-3391)
    federation.teardown()
