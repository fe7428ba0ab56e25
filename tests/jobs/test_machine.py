"""The state machine, with no event loop: races are sequences of calls."""

import random
from collections import defaultdict

import msgspec
import pytest

from pureflux.formats.eventlog import Event
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.jobs.job import Job
from pureflux.jobs.machine import Machine
from pureflux.jobs.queue import place
from pureflux.protocol.jobs import Result, State

R = ResourceSet([Group(1, 1)], ["host"])
CANCEL = {"type": "cancel", "severity": 0}


class World:
    """Stands in for the store, the scheduler and the exec service."""

    def __init__(self, limit=None):
        self.logs = defaultdict(list)
        self.asked, self.cancelled, self.holding, self.started = [], set(), set(), {}
        self.interrupted, self.retired, self.jobs = [], [], {}
        self.machine = Machine(self)
        self.machine.exec_ready(1.0)
        self.machine.queue.scheduler_ready(limit)

    def submit(self, urgency=16):
        job = Job(len(self.jobs) + 1, None)
        self.jobs[job.id] = job
        self.record(job, 1.0, "submit", {"userid": 5, "urgency": urgency, "flags": 0})
        job.replay(self.logs[job.id])
        self.machine.add(job, 1.0)
        return job

    def grant(self, job, now=2.0):
        self._answer(job)
        self.holding.add(job.id)
        self.machine.granted(job, now, R, {"sched": {"resource_summary": "core0"}})

    def confirm_cancel(self, job, now=2.0):
        self._answer(job)
        self.machine.withdrawn(job, now)

    def complete(self, job, status=0, now=3.0):
        del self.started[job.id]
        self.machine.started(job, now)
        self.machine.finished(job, now, status)
        self.machine.released(job, now, "all", final=True)

    def restarted(self):
        later = World()
        later.logs = self.logs
        for jobid in self.machine.jobs:
            job = later.jobs[jobid] = Job(jobid, None, R=self.jobs[jobid].R)
            job.replay(self.logs[jobid])
            later.holding |= {jobid} if job.has_resources else set()
            later.machine.restore(job, 9.0)
        return later

    def names(self, job):
        return " ".join(event.name for event in self.logs[job.id])

    def _answer(self, job):
        self.asked.remove(job)
        self.cancelled.discard(job.id)

    def record(self, job, timestamp, name, context):
        self.logs[job.id].append(Event(timestamp, name, context))

    def request_alloc(self, job):
        assert job not in self.asked
        self.asked.append(job)

    def cancel_alloc(self, job):
        assert job in self.asked
        self.cancelled.add(job.id)

    def reprioritize(self, job):
        assert job in self.asked

    def store_resources(self, job, resources):
        assert resources is R

    def free(self, job, resources):
        assert job.id not in self.started
        self.holding.remove(job.id)

    def start(self, job, resources, *, reattach):
        assert job.id not in self.started
        self.started[job.id] = reattach

    def interrupt(self, job, exception):
        assert job.id in self.started
        self.interrupted.append(job.id)

    def retire(self, job):
        self.retired.append(job.id)


def test_a_job_passes_through_every_state():
    world = World()
    job = world.submit()
    world.grant(job)
    world.complete(job)
    assert world.names(job) == "submit validate depend priority alloc start finish release free clean"
    assert (job.state, job.result, world.holding, world.retired) == (
        State.INACTIVE,
        Result.COMPLETED,
        set(),
        [1],
    )


def test_a_grant_that_crosses_a_cancel_is_given_back():
    world = World()
    job = world.submit()
    world.machine.raise_exception(job, 2.0, CANCEL)
    assert (job.state, world.cancelled) == (State.CLEANUP, {1})
    world.grant(job)
    assert world.names(job).endswith("priority exception clean")
    assert (job.result, world.holding, world.started) == (Result.CANCELED, set(), {})


def test_a_cancelled_job_keeps_its_resources_until_they_are_released():
    world = World()
    job = world.submit()
    world.grant(job)
    world.machine.raise_exception(job, 2.5, CANCEL)
    assert (world.interrupted, world.holding) == ([1], {1})
    world.complete(job, 143 << 8)
    assert (job.result, job.waitstatus, world.holding) == (Result.CANCELED, 143 << 8, set())


def test_only_a_fatal_exception_decides_the_result():
    world = World()
    job = world.submit()
    world.grant(job)
    world.machine.raise_exception(job, 2.5, {"type": "cancel", "severity": 3})
    assert job.state is State.RUN
    world.complete(job)
    assert job.result is Result.COMPLETED


def test_a_held_job_is_withdrawn_and_comes_back():
    world = World()
    job = world.submit()
    world.machine.set_urgency(job, 2.0, 0, 5)
    world.confirm_cancel(job)
    assert (world.asked, job.state, job.priority) == ([], State.SCHED, 0)
    world.machine.set_urgency(job, 3.0, 31, 5)
    assert (world.asked, job.priority) == ([job], 2**32 - 1)


def test_an_urgent_job_displaces_the_last_one_in_a_limited_window():
    world = World(limit=2)
    first, second, _third = (world.submit() for _ in range(3))
    urgent = world.submit(urgency=20)
    assert (world.asked, world.cancelled) == ([first, second], {second.id})
    world.confirm_cancel(second)
    assert world.asked == [first, urgent]
    world.grant(urgent)
    assert world.asked == [first, second]


def test_a_restart_requeues_pending_jobs_and_reattaches_running_ones():
    world = World()
    running, finished, pending, held = world.submit(), world.submit(), world.submit(), world.submit(0)
    world.grant(running)
    world.grant(finished)
    world.machine.finished(finished, 3.0, 0)
    later = world.restarted()
    assert ([job.id for job in later.asked], later.started) == ([pending.id], {running.id: True})
    assert later.names(held).endswith("priority flux-restart priority")
    assert (later.retired, later.jobs[finished.id].result) == ([finished.id], Result.COMPLETED)


def test_memos_replace_and_remove_keys():
    world = World()
    job = world.submit()
    world.machine.add_memo(job, 2.0, {"a": 1, "b": {"c": 2, "d": 3}})
    world.machine.add_memo(job, 2.0, {"a": None, "b": {"c": 4}})
    assert job.annotations == {"user": {"b": {"c": 4, "d": 3}}}


@pytest.mark.parametrize("seed", range(40))
def test_any_history_replays_to_the_live_state_and_ends(seed):
    chance = random.Random(seed)
    limit = chance.choice([None, 1, 3])
    world = World(limit)
    machine = world.machine

    def settle():
        while world.cancelled:
            world.confirm_cancel(world.jobs[min(world.cancelled)])

    for step in range(150):
        now = 10.0 + step
        job = chance.choice([*machine.jobs.values(), None])
        action = chance.randrange(9)
        if job is None or action == 0:
            world.submit(chance.choice([0, 10, 16, 31]))
        elif action == 1:
            machine.raise_exception(job, now, {"type": "x", "severity": chance.choice([0, 2])})
        elif action == 2 and not job.has_resources:
            machine.set_urgency(job, now, chance.choice([0, 5, 16, 31]), 5)
        elif action == 3:
            chance.choice([machine.queue.start, machine.queue.start, machine.queue.stop])()
        elif action == 4 and chance.random() < 0.2:
            world.asked.clear()
            world.cancelled.clear()
            machine.scheduler_lost(now)
            machine.queue.scheduler_ready(limit)
        elif action == 5:
            settle()
            wanting = [job for job in machine.jobs.values() if job.state is State.SCHED and job.priority]
            best = sorted(wanting, key=place)[:limit] if machine.queue.started else []
            assert sorted(world.asked, key=place) == best
        elif job in world.asked:
            world.grant(job, now)
        elif job.id in world.started:
            world.complete(job, chance.choice([0, 256]), now)
        assert len(world.asked) <= (limit or 1000)

    for job in world.jobs.values():
        replayed = Job(job.id, None, R=job.R)
        replayed.replay(world.logs[job.id])
        assert msgspec.structs.asdict(replayed) == msgspec.structs.asdict(job)
    for job in list(machine.jobs.values()):
        machine.raise_exception(job, 999.0, CANCEL)
    settle()
    for jobid in list(world.started):
        world.complete(world.jobs[jobid])
    assert (sorted(world.retired), world.holding, machine.running) == (sorted(world.jobs), set(), {})
