"""The schemes of RFC 26, on the state machine alone."""

import pytest
from jobs.world import World, dependencies, variant

from pureflux.jobs.request import JobRequest
from pureflux.plugin import Refused
from pureflux.protocol.jobs import State

SCHEMES = ("afterstart", "afterany", "afterok", "afternotok", "afterexcept", "fluid")


def fate(job):
    return {State.DEPEND: "waits", State.SCHED: "goes"}.get(job.state) or job.fatal_exception


def fates(*jobs):
    return " ".join(map(fate, jobs))


def time_out(world, job):
    world.grant(job)
    world.machine.raise_exception(job, 2.5, {"type": "timeout", "severity": 0})
    world.complete(job, 14)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("ending", "released"),
    [
        (lambda world, job: world.run(job), "afterstart afterany afterok fluid"),
        (lambda world, job: world.run(job, 256), "afterstart afterany afternotok"),
        (time_out, "afterstart afterany afternotok afterexcept"),
        (World.cancel, "afterany"),
    ],
)
def test_each_scheme_follows_how_its_antecedent_ends(ending, released, restart):
    world = World()
    first = world.submit()
    ids = {scheme: world.submit(f"{scheme}:{first.id}").id for scheme in SCHEMES}
    world = world.restarted() if restart else world
    assert {fate(world.jobs[jobid]) for jobid in ids.values()} == {"waits"}
    ending(world, world.jobs[first.id])
    expected = {scheme: "goes" if scheme in released.split() else "dependency" for scheme in SCHEMES}
    assert {scheme: fate(world.jobs[jobid]) for scheme, jobid in ids.items()} == expected


def test_dependents_see_only_the_last_attempt():
    world = World()
    first = world.submit("string:x?type=out", retry=1)
    waiting = [world.submit(text) for text in (f"afterok:{first.id}", f"afternotok:{first.id}", "string:x")]
    world.run(first, 256)
    assert fates(*waiting) == "waits waits waits"
    world = world.restarted()
    world.run(world.jobs[first.next_attempt])
    assert fates(*(world.jobs[job.id] for job in waiting)) == "goes dependency goes"


@pytest.mark.parametrize("link", ["afterok:{}", "string:chain?type=inout"])
def test_a_failure_ends_a_chain_far_longer_than_the_stack(link):
    world = World()
    chain = [world.submit("string:chain?type=out")]
    for _ in range(5000):
        chain.append(world.submit(link.format(chain[-1].id)))
    world.run(chain[0], 256)
    assert {fate(job) for job in chain[1:]} == {"dependency"}
    assert max(len(log) for log in world.logs.values()) <= 12


def test_a_reader_waits_for_all_earlier_writers_and_no_later_one():
    world = World()
    one, two = (world.submit("string:x?type=out") for _ in range(2))
    reader = world.submit("string:x")
    later = world.submit("string:x?type=out")
    assert fates(one, two, reader, later, world.submit("string:unwritten")) == "goes goes waits goes goes"
    world.run(two)
    assert fate(reader) == "waits"
    world.run(one)
    assert fate(reader) == "goes"


def test_a_failed_writer_dooms_even_later_readers_until_a_new_round():
    world = World()
    world.run(world.submit("string:x?type=out"), 256)
    sibling = world.submit("string:x?type=out")
    world = world.restarted()
    assert fates(world.submit("string:x"), world.submit("string:x?on=any")) == "dependency waits"
    world.run(world.jobs[sibling.id])
    again = world.submit("string:x?type=out")
    reader = world.submit("string:x")
    world.run(again)
    assert fate(reader) == "goes"


def test_singletons_go_one_at_a_time_behind_any_job_of_their_name():
    world = World()
    named = {"job": {"name": "sim"}}
    plain = world.submit(**named)
    ids = [world.submit("singleton", **named).id for _ in range(3)]
    assert fate(world.submit("singleton", job={"name": "other"})) == "goes"
    world = world.restarted()
    one, two, three = map(world.jobs.get, ids)
    world.run(world.jobs[plain.id], 256)
    assert fates(one, two, three) == "goes waits waits"
    world.cancel(two)
    world.run(one)
    assert fate(three) == "goes"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("afterokk:1", "did you mean 'afterok'"),
        ("afterok:banana", "dependency afterok:banana"),
        ("fluid:hungry-hippo-white-elephant", "dependency fluid:hungry"),
        ("afterok:99", "job not found"),
        ("afterok:1", "can never be met: the job did not succeed"),
        ("afterany:1?type=in", "takes no options"),
        ("string:x?type=sideways", "in or out or inout"),
        ("string:x?scop=user", "not 'scop'"),
        ("begin-time:soon", "seconds since 1970"),
        ("singleton", "--job-name"),
    ],
)
def test_a_bad_dependency_is_refused(text, message):
    world = World()
    world.run(world.submit(), 256)
    with pytest.raises(Refused, match=message):
        world.plugins.review(JobRequest(variant(dependencies=dependencies(text)), 5, 16))
