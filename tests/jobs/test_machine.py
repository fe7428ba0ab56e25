"""The state machine, with no event loop: races are sequences of calls."""

from jobs.world import CANCEL, World

from pureflux.protocol.jobs import Result, State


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
    assert ([*world.asked.values()], job.state, job.priority) == ([], State.SCHED, 0)
    world.machine.set_urgency(job, 3.0, 31, 5)
    assert ([*world.asked.values()], job.priority) == ([job], 2**32 - 1)


def test_an_urgent_job_displaces_the_last_one_in_a_limited_window():
    world = World(limit=2)
    first, second, _third = (world.submit() for _ in range(3))
    urgent = world.submit(urgency=20)
    assert ([*world.asked.values()], world.cancelled) == ([first, second], {second.id})
    world.confirm_cancel(second)
    assert [*world.asked.values()] == [first, urgent]
    world.grant(urgent)
    assert [*world.asked.values()] == [first, second]


def test_a_restart_requeues_pending_jobs_and_reattaches_running_ones():
    world = World()
    running, finished, pending, held = world.submit(), world.submit(), world.submit(), world.submit(urgency=0)
    world.grant(running)
    world.grant(finished)
    world.machine.finished(finished, 3.0, 0)
    later = world.restarted()
    assert (list(later.asked), later.started) == ([pending.id], {running.id: True})
    assert later.names(held).endswith("priority flux-restart priority")
    assert (later.retired, later.jobs[finished.id].result) == ([finished.id], Result.COMPLETED)


def test_memos_replace_and_remove_keys():
    world = World()
    job = world.submit()
    world.machine.note(job, 2.0, "memo", {"a": 1, "b": {"c": 2, "d": 3}})
    world.machine.note(job, 2.0, "memo", {"a": None, "b": {"c": 4}})
    assert job.annotations == {"user": {"b": {"c": 4, "d": 3}}}


def test_each_named_queue_has_its_share_of_the_window():
    world = World(limit=4)
    for name in ("batch", "debug"):
        world.machine.queue.start(name)
    batch = [world.submit(queue="batch") for _ in range(5)]
    debug = world.submit(queue="debug")
    assert list(world.asked) == [batch[0].id, batch[1].id, debug.id]
    world.machine.queue.stop("batch")
    assert world.cancelled == {batch[0].id, batch[1].id}


def test_a_capped_sweep_passes_its_turn_over_held_and_cancelled_jobs():
    world = World()
    first, held, cancelled, last = (
        world.submit(**{"max-running": {"limit": 1, "group": "g"}}) for _ in range(4)
    )
    other = world.submit()
    assert list(world.asked) == [first.id, other.id]
    world.machine.set_urgency(held, 2.0, 0, 5)
    world.cancel(cancelled)
    world.grant(first)
    assert list(world.restarted().asked) == [other.id]
    world.complete(first)
    assert list(world.asked) == [other.id, last.id]


def test_an_update_that_crosses_a_grant_gives_it_back_and_asks_again():
    world = World()
    job = world.submit(duration=60)
    world.machine.update(job, 2.0, {"attributes.system.duration": 5})
    world.grant(job)
    assert (job.state, world.holding, list(world.asked)) == (State.SCHED, set(), [job.id])
    assert world.replayed(job.id).system["duration"] == 5


def test_the_prolog_holds_the_start_and_the_epilog_the_resources():
    world = World()
    world.machine.scripts = {"prolog", "epilog"}
    job, failing = world.submit(), world.submit()
    world.grant(job)
    assert not world.started
    world.end_script(job)
    world.complete(job)
    assert world.holding == {job.id}
    world.end_script(job)
    assert world.names(job).endswith(
        "alloc prolog-start prolog-finish start finish release epilog-start epilog-finish free clean"
    )
    world.grant(failing)
    world.end_script(failing, "it broke")
    world.end_script(failing)
    assert world.names(failing).endswith(
        "prolog-start exception prolog-finish epilog-start epilog-finish free clean"
    )


def test_a_job_is_retried_after_failures_but_never_after_a_cancel():
    world = World()
    first = world.submit(retry=5)
    world.run(first, 256)
    second = world.jobs[first.next_attempt]
    world.grant(second)
    world.machine.raise_exception(second, 2.5, {"type": "node-failure", "severity": 0})
    world.complete(second, 9)
    third = world.jobs[second.next_attempt]
    assert (third.attempt, third.first_attempt, world.machine.retries) == (3, first.id, {first.id: third})
    world.grant(third)
    world.machine.raise_exception(third, 2.5, {"type": "timeout", "severity": 0})
    world.machine.raise_exception(third, 2.6, CANCEL)
    world.complete(third, 14)
    assert (third.result, third.next_attempt, world.machine.jobs) == (Result.TIMEOUT, None, {})
