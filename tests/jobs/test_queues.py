"""Named queues, their policy, updates, purging and reloading, over the wire."""

import errno
import os
import pwd

import pytest
from jobs.wire import event_names, events, jobspec, listed, lookup, submit, summary, sweep

from pureflux.protocol import jobs

CLUSTER = "--cluster=[node{small}/core=2;node=2{large}/core=4]"
SITE = f"""
[policy.jobspec.defaults.system]
queue = "batch"
duration = "1h"
[policy.limits]
job-size.max.ncores = 3

[queues.batch]
requires = ["large"]
policy.limits.job-size.max.ncores = -1

[queues.debug]
requires = ["small"]
policy.jobspec.defaults.system.duration = "5m"
policy.limits.duration = "10m"
policy.access.allow-user = ["{pwd.getpwuid(os.getuid()).pw_name}"]

[queues.private]
policy.access.allow-group = ["no-such-group"]
"""
FOREVER = {"exec": {"test": {"run_duration": "1d"}}}


@pytest.fixture
def site(start, tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    return start(CLUSTER, "-c", "site.toml", "-Sstatedir=state")


def update(client, jobid, **system):
    updates = {f"attributes.system.{key}": value for key, value in system.items()}
    client.perform("job-manager.update", jobs.Update(jobid, updates))


def test_policy_fills_in_defaults_and_refuses_what_is_over_its_limits(site):
    client = site.connect()
    plain, debug = submit(client, jobspec(4)), submit(client, jobspec(queue="debug"))
    client.perform("job-manager.drain")
    shown = [
        [summary(client, jobid)[key] for key in ("queue", "duration", "nodelist")] for jobid in (plain, debug)
    ]
    assert shown == [["batch", 3600, "node1"], ["debug", 300, "node0"]]
    assert lookup(client, debug, "jobspec")["attributes"]["system"]["constraints"] == {
        "properties": ["small"]
    }
    for document, message in [
        (
            jobspec(queue="debug", duration=601),
            r"duration \(601s\) exceeds policy limit of 10m for queue debug",
        ),
        (jobspec(4, queue="debug"), r"ncores \(4\) exceeds policy limit of 3"),
        (jobspec(3, queue="debug"), "unsatisfiable"),
        (jobspec(queue="private"), "is not among those allowed for queue private"),
        (jobspec(queue="bach"), "did you mean 'batch'"),
    ]:
        with pytest.raises(OSError, match=message):
            submit(client, document)
    assert len(listed(client)) == 2


def test_a_backlog_in_one_queue_does_not_hold_up_another(site):
    client = site.connect()
    sweep(client, [["a"]] * 600, document=jobspec(4, **FOREVER))
    submit(client, jobspec(queue="debug"))
    client.perform("job-manager.drain", jobs.QueueName("debug"))
    stats = {each["name"]: each for each in client.call("job-list.job-stats", None, dict)["queues"]}
    assert (stats["debug"]["successful"], stats["batch"]["job_states"]["run"]) == (1, 2)


def test_a_queues_status_is_its_own_and_lasts(site, start):
    client = site.connect()
    client.perform("job-manager.queue-start", jobs.QueueStart(start=False, all=False, name="debug"))
    waiting = submit(client, jobspec(queue="debug"))
    client.perform("job-manager.queue-enable", jobs.QueueEnable(False, False, "debug", "at noon"))
    site.stop()
    client = start(CLUSTER, "-c", "site.toml", "-Sstatedir=state").connect()
    with pytest.raises(OSError, match="job submission to debug is disabled: at noon"):
        submit(client, jobspec(queue="debug"))
    assert event_names(client, submit(client, jobspec()))[-1] == "clean"
    assert client.call("job-manager.idle", jobs.QueueName("debug"), jobs.Idle).pending == 1
    client.perform("job-manager.queue-start", jobs.QueueStart(start=True, all=True))
    assert "alloc" in event_names(client, waiting)
    assert summary(client, waiting)["nodelist"] == "node0"


def test_an_update_is_checked_like_a_submission_and_made_whole(site):
    client = site.connect()
    jobid = submit(client, jobspec(), urgency=0)
    for changes, message in [
        ({"queue": "debug"}, "exceeds policy limit of 10m"),
        ({"duration": "soon"}, "duration"),
        ({"duration": 60, "cwd": "/"}, "not supported"),
    ]:
        with pytest.raises(OSError, match=message):
            update(client, jobid, **changes)
    update(client, jobid, queue="debug", duration=60)
    client.perform("job-manager.urgency", jobs.SetUrgency(jobid, 16))
    assert event_names(client, jobid).count("jobspec-update") == 2
    assert summary(client, jobid)["nodelist"] == "node0"
    base, current = (lookup(client, jobid, "jobspec", flags) for flags in (0, jobs.LOOKUP_CURRENT))
    assert [each["attributes"]["system"]["duration"] for each in (base, current)] == [3600, 60]


def test_a_running_jobs_expiration_follows_its_duration(site):
    client = site.connect()
    jobid = submit(client, jobspec(**FOREVER))
    assert any(event["name"] == "start" for event in events(client, jobid))
    update(client, jobid, duration=7200)
    times = lookup(client, jobid, "R", jobs.LOOKUP_CURRENT)["execution"]
    assert (round(times["expiration"] - times["starttime"]), summary(client, jobid)["expiration"]) == (
        7200,
        times["expiration"],
    )
    with pytest.raises(OSError, match="a running job takes"):
        update(client, jobid, queue="debug")


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (
            "[queues.new]\npolicy.limts.duration = '1h'",
            "site.toml: queues.new.policy: unknown key 'limts'; did you mean 'limits'",
        ),
        (
            "[queues.new]\npolicy.limits.duration = 'long'",
            r"site.toml: queues.new.policy.limits.duration: .*'long'",
        ),
        ("[queues.new]\nrequires = 'small'", r"site.toml: queues.*requires: Expected `array`"),
        ("[queues.new", r"site.toml: .*line \d+"),
        ("[queues.new]\n[[job-manager.plugins]]\nload = 'missing'", "cannot load the plugin missing"),
        ("[queues.new]\n[tbon]\ntopo = 'binomial'", r"\[tbon\] cannot change"),
    ],
)
def test_a_mistake_leaves_the_running_configuration(site, tmp_path, addition, message):
    client = site.connect()
    before = client.call("config.get", None, dict)
    (tmp_path / "site.toml").write_text(f"{SITE}\n{addition}\n")
    with pytest.raises(OSError, match=message):
        client.perform("config.reload")
    assert client.call("config.get", None, dict) == before
    assert "new" not in client.call("job-manager.queue-list", None, jobs.QueueNames).queues


def test_a_reload_adds_queues_and_removes_only_empty_ones(site, tmp_path):
    client = site.connect()
    held = submit(client, jobspec(queue="debug"), urgency=0)
    (tmp_path / "site.toml").write_bytes(b"\xef\xbb\xbf[queues.new] # from Windows\r\n")
    with pytest.raises(OSError, match="queue debug cannot be removed"):
        client.perform("config.reload")
    client.perform("job-manager.raise", jobs.Raise(held, "cancel", 0))
    client.perform("config.reload")
    assert "alloc" in event_names(client, submit(client, jobspec(queue="new")))
    with pytest.raises(OSError, match="there is no default; use --queue with one of: new"):
        submit(client, jobspec())


def test_purging_takes_the_oldest_and_all_that_was_theirs(start, tmp_path):
    first = start("-Sstatedir=state")
    client = first.connect()
    held = submit(client, jobspec(), urgency=0)
    noted = first("submit", "--wait", "sh", "-c", "flux kvs put note=x; seq 100000")
    ids = [submit(client, jobspec(bank=f"b{index}")) for index in range(4)]
    client.perform("job-manager.idle")
    assert client.call("job-manager.purge", jobs.Purge(-1, 2, 50, force=False), jobs.Count).count == 3
    assert client.call("job-manager.purge", jobs.Purge(-1, 2, 50, force=True), jobs.Count).count == 3
    assert set(listed(client)) == {held, *ids[2:]}
    first.refused("kvs", "get", first("job", "id", "--to=kvs", noted) + ".guest.note")
    assert client.call("job-manager.purge", jobs.Purge(0, -1, 50, force=True), jobs.Count).count == 2
    again = submit(client, jobspec(bank="b3"), urgency=0)
    client.perform(
        "job-manager.raise", jobs.Raise(newest := submit(client, jobspec(), urgency=0), "cancel", 0)
    )
    client.perform("job-manager.purge-id", jobs.PurgeJob(newest, True))
    first.stop()

    client = start("-Sstatedir=state", "--conf=job-manager.inactive-num-limit=0").connect()
    assert lookup(client, again, "jobspec")["attributes"]["system"]["bank"] == "b3"
    last = submit(client, jobspec())
    assert last > newest
    event_names(client, last)
    client.perform("event.subscribe", {"topic": "heartbeat"})
    while last in listed(client):
        client.receive()


def test_a_waitable_job_is_reaped_once_after_its_last_attempt(start):
    first = start("-Sstatedir=state")
    client = first.connect()
    failing = {"exec": {"test": {"run_duration": "0.0001s", "wait_status": 256}}}
    bad = submit(client, jobspec(retry=2, **failing), flags=jobs.SUBMIT_WAITABLE)
    good = submit(client, jobspec(), flags=jobs.SUBMIT_WAITABLE)
    assert client.call("job-manager.wait", jobs.Wait(bad), jobs.Waited) == jobs.Waited(
        bad, False, "task(s) exited with exit code 1"
    )
    assert sorted(filter(None, listed(client, "attempt"))) == [2, 3]
    watch = client.stream(
        "job-info.events-watch", jobs.EventsWatch([bad], {"retry", "clean"}), jobs.WatchedEvents
    )
    assert [(jobid, event.name) for batch in watch for jobid, event in batch.events] == [
        (bad, "retry"),
        (bad, "retry"),
        (bad, "clean"),
    ]
    client.perform("job-manager.drain")
    first.stop()
    client = start("-Sstatedir=state").connect()
    assert client.call("job-manager.wait", jobs.Wait(-1), jobs.Waited) == jobs.Waited(good, True, "")
    for jobid in (bad, -1):
        assert client.receive(client.request("job-manager.wait", jobs.Wait(jobid))).number == errno.ECHILD
