"""The planner on a simulated clock: worked cases, then random workloads judged by brute force."""

import itertools
import math
import os
import random
from collections import Counter

import pytest
from matching import inventory, jobspec
from oracle import Cluster, Oracle, vertices_of
from random_cases import at_least, random_cluster, random_request

from pureflux.formats.resource_set import ResourceSet
from pureflux.formats.shape import parse
from pureflux.graph import cluster
from pureflux.protocol.sched import Policies, QueuePolicy
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Undecided, Unsatisfiable
from pureflux.sched.matcher import Matcher
from pureflux.sched.planner import Obstacle, Planner

SEEDS = int(os.environ.get("PUREFLUX_PLANNER_SEEDS", 10))
#: These reach rare cases: a displaced reservation with no known start, and one that falls due with no event.
TELLING_SEEDS = (34, 60)
POLICIES = [policy.value for policy in QueuePolicy]


class Site:
    def __init__(self, resources, policy="easy", **queues):
        self.allocator = Allocator(inventory(resources) if isinstance(resources, str) else resources)
        self.planner = Planner(self.allocator)
        self.policies = Policies(QueuePolicy(policy), {name: QueuePolicy(p) for name, p in queues.items()})
        self.now = 1000.0

    def add(self, jobid, shape, duration=0, priority=16, queue=None):
        self.planner.add(jobid, priority, self.allocator.matcher.admit(jobspec(shape)), duration, queue)

    def steps(self, thorough):
        return self.planner.schedule(self.now, self.policies, thorough=thorough)

    def started(self, thorough=True):
        return {step.id: step.outcome.summary() for step in self.steps(thorough) if step}

    def running(self, *jobs):
        """Start jobs, given as ID, shape and duration."""
        for job in jobs:
            self.add(*job)
        assert len(self.started()) == len(jobs)
        return self

    def estimates(self):
        assert self.started() == {}
        return self.planner.estimates()


@pytest.mark.parametrize(("policy", "passers"), [("fcfs", []), ("easy", [4]), ("conservative", [4])])
def test_only_a_job_that_ends_in_time_passes_a_wide_one(policy, passers):
    site = Site("node=4/core", policy).running((0, "slot=3/node", 600))
    site.add(1, "slot=4/node", 600)
    site.add(2, "slot/node", 601)
    site.add(3, "slot/node")
    site.add(4, "slot/node", 600)
    assert list(site.started(thorough=False)) == passers
    assert site.estimates()[1] == 1600


@pytest.mark.parametrize(("policy", "passes"), [("easy", True), ("conservative", False)])
def test_conservative_also_protects_the_second_blocked_job(policy, passes):
    site = Site("node=4/core", policy).running((0, "slot=3/node", 100))
    site.add(1, "slot=2/node", 100)
    site.add(2, "slot=4/node", 100)
    site.add(3, "slot/node", 500)
    assert (3 in site.started()) is passes
    assert site.estimates() == ({1: 1100} if passes else {1: 1100, 2: 1200, 3: 1300})


@pytest.mark.parametrize("limit", [0, 100])
def test_a_job_with_no_limit_passes_on_just_what_the_blocked_one_can_spare(limit):
    site = Site("node=5/core").running((0, "slot=2/node", 5), (1, "slot=3/node", limit))
    site.planner.free(0)
    site.add(2, "slot=4/node")
    site.add(3, "slot/node")
    site.add(4, "slot/node")
    assert site.started() == {3: "rank0/core0"}
    site.planner.free(1)
    assert site.started() == {2: "rank[1-4]/core0"}


def test_jobs_that_need_no_gpu_pass_one_that_waits_for_it():
    site = Site("node/[core=3;gpu]").running((0, "slot/[core;gpu]", 0))
    site.add(1, "slot/[core;gpu]")
    site.add(2, "slot/core=2")
    assert list(site.started(thorough=False)) == [2]


def test_a_pool_is_shared_with_a_reservation_if_it_is_large_enough():
    site = Site("[node/core=4;licence=4{unit:seat}]").running((0, "slot/[core;licence=2]", 100))
    site.add(1, "slot/[core;licence=3]", 100)
    site.add(2, "slot/[core;licence]")
    site.add(3, "slot/[core;licence]")
    assert list(site.started()) == [2]


def test_a_start_that_cannot_be_foreseen_is_protected_from_the_soonest_it_could_be():
    site = Site("node=3/core").running((0, "slot/node", 0), (1, "slot/node", 100))
    site.add(2, "slot=3/node")
    site.add(3, "slot/node", 101)
    site.add(4, "slot/node", 100)
    assert list(site.started()) == [4]
    assert site.estimates() == {2: None}
    site.planner.free(0)
    assert site.estimates() == {2: 1100}


def test_a_wide_job_gathers_nodes_though_one_job_never_ends():
    site = Site("node=4/core").running(*((jobid, "slot/node", 0) for jobid in range(4)))
    site.add(4, "slot=3/node")
    site.add(5, "slot/node")
    for jobid, starts in [(3, []), (2, []), (1, [4])]:
        site.planner.free(jobid)
        assert list(site.started(thorough=False)) == starts


def test_queues_that_share_nodes_respect_each_other():
    site = Site("node=2/core", "easy", strict="fcfs").running((0, "slot/node", 100))
    site.add(1, "slot=2/node", 50, queue="strict")
    site.add(2, "slot/node", 10, queue="strict")
    site.add(3, "slot/node", 200, queue="other")
    assert site.started() == {}
    assert site.planner.obstacle(2, site.now, site.policies) == Obstacle(behind=1)
    assert site.planner.obstacle(3, site.now, site.policies) == Obstacle(1150, None, 1, 1100)
    site.add(4, "slot/node", 10, queue="other")
    assert list(site.started()) == [4]


def test_estimates_follow_events():
    site = Site("node=3/core").running((0, "slot/node", 100), (1, "slot/node", 200), (2, "slot/node", 300))
    planner = site.planner
    site.add(3, "slot=2/node", 50)
    assert site.estimates() == {3: 1200}
    assert planner.change_end(1, 1250, site.now) is None
    assert site.estimates() == {3: 1250}
    planner.set_up(0b110)
    assert site.estimates() == {3: 1300}
    planner.set_up(0b100)
    assert site.estimates() == {3: None}
    planner.set_up(0b111)
    planner.free(2)
    assert site.estimates() == {3: 1100}
    site.add(4, "slot=3/node", 10, priority=1)
    planner.reprioritize(4, 30)
    assert site.estimates() == {4: 1250}
    site.now = 1251.0
    assert site.estimates() == {4: None}


def test_a_job_that_needs_a_down_node_holds_up_no_other():
    site = Site("node=2/core")
    site.planner.set_up(0b01)
    site.add(1, "slot=2/node")
    site.add(2, "slot/node")
    assert list(site.started()) == [2]


def test_no_start_is_promised_for_the_end_of_the_instance():
    site = Site(inventory("node=2/core").ending_by(2000)).running((0, "slot/node", 0))
    site.add(1, "slot=2/node", 10)
    site.add(2, "slot/node", 10)
    assert site.estimates() == {1: None}


def test_a_backfilled_job_may_not_be_extended_into_a_reservation():
    site = Site("node=2/core").running((0, "slot/node", 100))
    site.add(1, "slot=2/node", 50)
    site.add(2, "slot/node", 10)
    assert list(site.started()) == [2]
    assert site.planner.change_end(2, 1100, site.now) is None
    assert site.planner.change_end(2, 1101, site.now) == 1
    assert site.planner.change_end(2, 0, site.now) == 1
    assert site.estimates() == {1: 1100}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_sweep_costs_two_matches_a_job(policy, monkeypatch):
    site = Site("node/core=4", policy)
    for jobid in range(200):
        site.add(jobid, "slot/core", 60)
    site.started(thorough=False)
    seen, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *arguments: seen.append(1) or match(*arguments))
    for jobid in range(100):
        site.planner.free(jobid)
        assert list(site.started(thorough=False)) == [jobid + 4]
    assert len(seen) == 200


def test_a_hard_request_takes_one_match_a_step_and_is_still_protected(monkeypatch):
    site = Site("node=40/core").running(*((jobid, "slot/node", 100 + jobid) for jobid in range(39)))
    site.add(50, "slot=2/node")
    site.add(51, "slot/node")
    hard, match, tries = site.planner.waiting[50].request, Matcher.match, []

    def undecided(matcher, request, usage, up):
        tries.append(request)
        if request is hard and usage.whole:
            raise Undecided
        return match(matcher, request, usage, up)

    monkeypatch.setattr(Matcher, "match", undecided)
    while next(site.steps(thorough=False), "finished") != "finished":
        assert tries.count(hard) <= 2
        tries.clear()
    assert site.planner.estimates()[50] == 1138


def workload(rng):
    """A cluster, and a source of requests: of any form on a tiny cluster, or usual ones on a larger."""
    if rng.random() < 0.5:
        shape = random_cluster(rng)
        truth = Cluster(shape)
        types = {vertex.type for vertex in truth.root.subtree}
        return shape, lambda: at_least(random_request(rng, types, truth.pools))
    shapes = ["slot=%d/node", "slot=%d/core", "slot/[core;gpu]", "slot/[core;ram=%d]", "[slot/core;key=%d]"]
    return (
        parse("[node=4/[core=2;gpu;ram=4{unit:page}];key=4{unit:seat}]"),
        lambda: parse(rng.choice(shapes).replace("%d", str(rng.randint(1, 4)))),
    )


class Simulation:
    """If `calm`, nothing happens that may delay a reservation: jobs only arrive, end and are cancelled."""

    def __init__(self, seed, policy, calm, seen):
        self.rng = random.Random(seed)
        self.calm, self.seen, self.context = calm, seen, f"seed {seed}"
        shape, self.request = workload(self.rng)
        self.truth = Cluster(shape)
        self.site = Site(ResourceSet.decode(cluster.inventory(shape).encode()), policy)
        self.up = self.truth.nodes
        self.ids = itertools.count()
        self.pending, self.running, self.promises = {}, {}, {}

    def play(self):
        for _ in range(40):
            self.advance(self.site.now + self.rng.choice([0, 0, 1, 3, 10]))
            self.rng.choice([self.submit] * 6 + [self.cancel] + [self.disturb] * 2 * (not self.calm))()
            self.schedule()
        self.set_up(self.truth.nodes)
        self.schedule()
        self.advance(math.inf)
        assert not self.pending, self.context

    def advance(self, until):
        site = self.site
        while True:
            ends = [end for end, _ in self.running.values()]
            due = [start for start in site.planner.estimates().values() if start and start > site.now]
            if not (ends or due) or min(ends + due) > until:
                break
            site.now = min(ends + due)
            for jobid in [jobid for jobid, (end, _) in self.running.items() if end <= site.now]:
                del self.running[jobid]
                site.planner.free(jobid)
            self.schedule()
        site.now = until

    def submit(self):
        rng, jobid, request = self.rng, next(self.ids), self.request()
        limit = rng.choice([0, 2, 5, 10, 10, 30])
        runtime = rng.choice([limit or 20, rng.randint(1, limit or 40), limit + (not self.calm) or 1])
        priority, queue = (16, None) if self.calm else (rng.choice([10, 16, 20]), rng.choice("ab"))
        try:
            self.site.add(jobid, request, limit, priority, queue)
        except Unsatisfiable:
            return
        self.pending[jobid] = request, runtime

    def cancel(self):
        if self.pending:
            del self.pending[jobid := self.rng.choice(sorted(self.pending))]
            self.site.planner.remove(jobid)

    def disturb(self):
        rng, site = self.rng, self.site
        if self.pending and rng.random() < 0.3:
            site.planner.reprioritize(rng.choice(sorted(self.pending)), rng.randint(1, 31))
        elif self.running and rng.random() < 0.5:
            site.planner.change_end(rng.choice(sorted(self.running)), site.now + rng.randint(1, 30), site.now)
        else:
            self.set_up([node for node in self.truth.nodes if rng.random() < 0.8])

    def set_up(self, nodes):
        self.up = nodes
        self.site.planner.set_up(sum(1 << node.id for node in nodes))

    def schedule(self):
        """Passes are left at random points, as the service leaves them."""
        site, thorough = self.site, self.rng.random() < 0.5
        while True:
            for step in site.steps(thorough):
                if step:
                    self.start(step)
                if self.rng.random() < 0.2:
                    break
            else:
                break
        for jobid, start in site.planner.estimates().items():
            if self.calm and start:
                assert site.now < start <= self.promises.get(jobid, start), self.context
                self.promises[jobid] = start

    def start(self, decision):
        now = self.site.now
        request, runtime = self.pending.pop(decision.id)
        nodes = [entry for entry in vertices_of(request) if entry["type"] == "node"]
        whole = bool(nodes) and nodes[0].get("exclusive", request[0]["type"] == "slot")
        holding = self.truth.holding(ResourceSet.decode(decision.outcome.encode()).to_document(), whole)
        others = [other for _, other in self.running.values()]
        assert not any(other.touches(vertex) for other in others for vertex in holding.taken), self.context
        drawn = sum((other.drawn for other in others), holding.drawn)
        assert all(amount <= pool.size for pool, amount in drawn.items()), self.context
        assert Oracle(self.truth, others, self.up).can_give(request, holding), self.context
        assert now <= self.promises.get(decision.id, now), self.context
        self.running[decision.id] = now + runtime, holding
        self.seen.update(started=1, backfilled=decision.backfilled, promised=decision.id in self.promises)


@pytest.mark.parametrize("calm", [True, False])
@pytest.mark.parametrize("policy", POLICIES)
def test_random_workloads(policy, calm):
    seen = Counter()
    for seed in {*range(SEEDS), *TELLING_SEEDS}:
        Simulation(seed, policy, calm, seen).play()
    assert seen["started"] > 10 * SEEDS
    assert bool(seen["promised"]) is calm
    assert bool(seen["backfilled"]) is not (calm and policy == "fcfs")


@pytest.mark.parametrize("limited", [True, False])
@pytest.mark.parametrize("policy", POLICIES)
def test_an_endless_stream_of_small_jobs_does_not_starve_a_wide_one(policy, limited):
    for seed in range(SEEDS):
        rng, site, ends = random.Random(seed), Site("node=4/core=2", policy), {}
        for tick in itertools.count():
            assert tick < 60, f"seed {seed}"
            site.now += 1
            for jobid in [jobid for jobid, end in ends.items() if end == tick]:
                site.planner.free(jobid)
            wide = f"slot={rng.randint(2, 4)}/node"
            site.add(tick, wide if tick == 20 else "slot/core", 12 * (limited or rng.random() < 0.5))
            started = site.started(thorough=rng.random() < 0.5)
            ends |= {jobid: tick + rng.randint(1, 12) for jobid in started}
            if 20 in started:
                break
