import pytest


def statuses(instance):
    return instance("jobs", "-ano", "sort:id {status_abbrev}").split()


def test_cancel_goes_on_after_a_job_that_it_cannot_cancel(instance):
    id = instance("submit", "--urgency=0", "true")
    assert instance.refused("cancel", "12345", id, "-m", "oops") == "flux-cancel: 12345: unknown job id"
    assert instance("jobs", "-no", "{inactive_reason}", id) == "Canceled: oops"
    assert instance.refused("cancel", id) == f"flux-cancel: {id}: job is inactive"


def test_cancel_selects_by_state(instance):
    def cancel(*options):
        done = instance.run("cancel", *options)
        assert (done.returncode, done.stdout) == (0, "")
        return done.stderr.removeprefix("flux-cancel: ").strip()

    busy = instance("submit", "--wait-event=start", "sleep", "600")
    instance("submit", "--urgency=0", "--cc=1-2", "true")
    assert cancel("-n", busy) == "Would cancel 1 job"
    assert cancel("-n", "--user=all") == "Would cancel 3 jobs"
    assert statuses(instance) == ["R", "S", "S"]
    assert cancel("--states=pending") == "Canceled 2 jobs (0 errors)"
    assert statuses(instance) == ["R", "CA", "CA"]
    assert cancel("--all") == "Canceled 1 job (0 errors)"
    instance("queue", "drain")
    assert statuses(instance) == ["CA", "CA", "CA"]
    assert (cancel("--all"), cancel("--all", "--quiet")) == ("Matched 0 jobs", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "No target jobs"), (["--all", "1"], "Do not specify"), (["-S", "inactive"], "Invalid state")],
)
def test_cancel_refuses_an_unclear_target(flux, arguments, message):
    assert message in flux.refused("cancel", *arguments)


def test_a_stopped_queue_keeps_its_jobs_until_it_is_started(instance):
    assert instance("queue", "stop", "-m", "at\tnoon") == r"Scheduling is stopped: at\tnoon"
    assert instance("queue", "status", "-v").splitlines() == [
        "Job submission is enabled",
        r"Scheduling is stopped: at\tnoon",
        "0 alloc requests queued",
        "0 alloc requests pending to scheduler",
        "0 running jobs",
    ]
    instance("submit", "true")
    assert instance("queue", "idle", "--quiet") == "1 jobs"
    assert instance.refused("queue", "drain", "-t", "10ms") == "flux-queue: drain: timeout"
    assert instance("queue", "start", "--quiet") == ""
    instance("queue", "drain")
    assert statuses(instance) == ["CD"]
    assert (instance("queue", "idle"), instance("queue", "idle", "--quiet")) == ("0 jobs", "")


def test_queue_mistakes(instance):
    assert "not a valid queue" in instance.refused("queue", "stop", "debug")
    assert "invalid duration" in instance.refused("queue", "idle", "-t", "soon")
