"""Ingest, the job manager, job info and job listing, over the wire."""

import errno
import json
import os

import pytest
from jobs.wire import event_names, jobspec, listed, signed, submit, sweep

from pureflux.formats import fluid
from pureflux.protocol import jobs
from pureflux.protocol.jobs import State


@pytest.fixture
def client(instance):
    return instance.connect()


def test_a_job_keeps_its_signed_request_and_shows_in_the_kvs(instance, client):
    jobid = submit(client, jobspec(site={"kept": True}))
    assert (
        " ".join(event_names(client, jobid))
        == "submit validate depend priority alloc start finish release free clean"
    )
    found = client.call(
        "job-info.lookup", jobs.Lookup(jobid, ["J", "jobspec"], jobs.LOOKUP_JSON_DECODE), dict
    )
    assert found == {
        "id": jobid,
        "J": signed(jobspec(site={"kept": True})),
        "jobspec": jobspec(site={"kept": True}),
    }
    assert json.loads(instance("kvs", "get", fluid.encode(jobid, "kvs") + ".R"))["execution"]["nslots"] == 1


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda: jobs.Submit(signed(jobspec(), userid=4242), 16, 0), "signed as user 4242"),
        (lambda: jobs.Submit("not signed", 16, 0), "HEADER.PAYLOAD.SIGNATURE"),
        (lambda: jobs.Submit(signed(jobspec()), 32, 0), "urgency"),
        (lambda: jobs.Submit(signed(jobspec()), 16, 1 << 9), "flags"),
        (lambda: jobs.Submit(signed(jobspec(0)), 16, 0), r"resources\[0\].with\[0\].count"),
        (lambda: jobs.Submit(signed(jobspec(5)), 16, 0), "unsatisfiable.*core"),
        (lambda: jobs.Submit(signed(jobspec(queue="batch")), 16, 0), "'batch' is not a valid queue"),
    ],
)
def test_a_bad_submission_makes_no_job(client, terms, message):
    with pytest.raises(OSError, match=message):
        client.perform("job-ingest.submit", terms())
    assert listed(client) == []


def test_a_sweep_is_accepted_or_refused_whole(client):
    with pytest.raises(OSError, match="NUL"):
        sweep(client, [["fine"], ["not\0fine"]])
    with pytest.raises(OSError, match="cannot differ"):
        sweep(client, [["gpu"]], paths=[["resources", 0, "type"]])
    assert listed(client) == []
    ids = sweep(client, [[f"job{index}"] for index in range(1200)], urgency=0)
    assert ids == sorted(set(ids)) == listed(client)
    assert listed(client, "name", max_entries=2) == ["job0", "job1"]


def test_an_unchecked_job_that_can_never_fit_is_denied_by_the_scheduler(client):
    jobid = submit(client, jobspec(5), flags=jobs.SUBMIT_NOVALIDATE | jobs.SUBMIT_DEBUG)
    assert event_names(client, jobid)[-3:] == ["debug.alloc-request", "exception", "clean"]
    assert listed(client, "exception_type") == ["alloc"]


def test_jobs_start_by_urgency_however_long_the_queue(client):
    client.perform("job-manager.queue-start", jobs.QueueStart(start=False, all=False))
    ordinary = sweep(client, [["a"]] * 700)
    low, high, expedited = (submit(client, jobspec(), urgency) for urgency in (1, 20, 31))
    assert client.call("job-manager.idle", None, jobs.Idle).pending == 703
    assert listed(client) == [expedited, high, *ordinary, low]
    client.perform("job-manager.queue-start", jobs.QueueStart(start=True, all=False))
    client.perform("job-manager.drain")
    by_start = [jobid for _, jobid in sorted(zip(listed(client, "t_run"), listed(client), strict=True))]
    assert (set(by_start[:2]), by_start[-1]) == ({expedited, high}, low)


def test_many_jobs_are_watched_with_one_request(client):
    done, held = submit(client, jobspec()), submit(client, jobspec(), urgency=0)
    event_names(client, done)
    watch = client.stream(
        "job-info.events-watch", jobs.EventsWatch([done, held], {"finish"}), jobs.WatchedEvents
    )
    assert [jobid for jobid, _ in next(watch).events] == [done]
    client.perform("job-manager.urgency", jobs.SetUrgency(held, 16))
    assert [(jobid, event.context) for batch in watch for jobid, event in batch.events] == [
        (held, {"status": 0})
    ]


def test_a_watch_ends_when_cancelled_or_when_the_job_never_runs(client):
    jobid = submit(client, jobspec(), urgency=0)
    first, second = (
        client.request(
            "job-info.eventlog-watch", jobs.EventlogWatch(jobid, "guest.output", 0), streaming=True
        )
        for _ in range(2)
    )
    client.notify("job-info.eventlog-watch-cancel", {"matchtag": first})
    assert client.receive(first).number == errno.ENODATA
    client.perform("job-manager.raise", jobs.Raise(jobid, "cancel", 0))
    assert client.receive(second).number == errno.ENODATA


def test_listings_are_filtered_by_rfc_43_constraints(client):
    done = submit(client, jobspec(job={"name": "done"}))
    event_names(client, done)
    cancelled, held = (submit(client, jobspec(), urgency=0) for _ in range(2))
    client.perform("job-manager.raise", jobs.Raise(cancelled, "cancel", 0))
    for constraint, expected in [
        ({}, [held, cancelled, done]),
        ({"states": ["pending"]}, [held]),
        ({"not": [{"states": [int(State.SCHED)]}]}, [cancelled, done]),
        ({"or": [{"results": ["canceled"]}, {"states": ["active"]}]}, [held, cancelled]),
        ({"and": [{"name": ["done"]}, {"userid": [os.getuid()]}]}, [done]),
        ({"hostlist": ["node[0-3]"]}, [done]),
        ({"ranks": ["1"]}, []),
        ({"t_run": [">0"]}, [done]),
    ]:
        assert listed(client, constraint=constraint) == expected, constraint
    with pytest.raises(OSError, match="unknown constraint operator: colour"):
        listed(client, constraint={"colour": ["red"]})
    whole = client.call("job-list.list", jobs.ListJobs(2, ["urgency"]), jobs.Jobs)
    assert whole.jobs == [{"id": held, "urgency": 0}, {"id": cancelled, "urgency": 0}]


@pytest.mark.parametrize(
    ("text", "expected"), [("[0]", [2]), ("[-1]", [0]), ("[:2]", [2, 1]), ("[::-2]", [0, 2])]
)
def test_history_is_sliced_newest_first(client, text, expected):
    ids = sweep(client, [["a"]] * 3, urgency=0)
    assert client.call("job-manager.history.get", jobs.History(text), jobs.JobIds).jobs == [
        ids[i] for i in expected
    ]


def test_an_exec_service_outside_the_broker_takes_over(instance, client):
    outside = instance.connect()
    outside.perform("service.add", {"service": "sim"})
    outside.perform("job-manager.exec-hello", {"service": "sim"})
    (jobid,) = sweep(client, [["mine"]])
    request = outside.receive()
    start = request.decode(dict)
    assert (request.topic, start["id"], start["jobspec"]["tasks"][0]["command"]) == (
        "sim.start",
        jobid,
        ["mine", "word"],
    )
    for kind, data in [
        ("start", {}),
        ("finish", {"status": 768}),
        ("release", {"ranks": "all", "final": True}),
    ]:
        outside.send(request.response({"id": jobid, "type": kind, "data": data}))
    assert event_names(client, jobid)[-1] == "clean"
    assert listed(client, "waitstatus") == [768]
    outside.close()
    assert instance("run", "echo", "built in again") == "built in again"
