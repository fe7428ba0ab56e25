"""flux job why"""

import json
import re


def after(*dependencies):
    entries = [{"scheme": scheme, "value": value, **dict(more)} for scheme, value, *more in dependencies]
    return f"--setattr=dependencies={json.dumps(entries)}"


def running(instance, *options):
    jobid = instance("submit", *options, "sleep", "600")
    instance("job", "wait-event", jobid, "start")
    return jobid


def causes(instance, jobid):
    number = int(instance("job", "id", jobid))
    return [
        each["cause"] for each in instance.connect().call("job-manager.why", {"id": number}, dict)["reasons"]
    ]


def test_all_reasons_that_apply_are_given(instance):
    hog = running(instance, "-n4", "--job-name=hog\x1b")
    instance("queue", "stop", "-m", "repairs\x07")
    job = instance("submit", "--urgency=hold", after(("afterok", hog), ("begin-time", "4e9")), "true")
    assert causes(instance, job) == ["held", "stopped", "dependency", "dependency", "shortage"]
    text = instance("job", "why", job)
    assert r"the queue is stopped: repairs\x07" in text
    assert f"to succeed\n      {hog} (hog\\x1b) is running on node0" in text
    assert "it waits for its begin-time, until 2096-" in text
    assert "needs 1 core on one node; of 1 node 1 is full" in text


def test_names_and_singletons_lead_to_the_jobs_behind_them(instance):
    writer = instance(
        "submit", "--urgency=hold", "--job-name=x", after(("string", "mesh", ("type", "out"))), "true"
    )
    reader = instance("submit", "--job-name=x", after(("string", "mesh"), ("singleton", "")), "true")
    text = instance("job", "why", reader)
    assert f"string=mesh waits for 1 earlier job that writes that name\n      {writer} (x) is held" in text
    assert f"waits for 1 more named x to end\n      {writer} (x) is held" in text


def test_a_job_that_the_scheduler_has_not_been_sent(instance):
    running(instance, "-n4")
    last = instance("submit", "--cc=1-600", "true").split()[-1]
    urgent = instance("submit", "--urgency=20", "true")
    text = instance("job", "why", last)
    assert "600 jobs are ahead of it in the queue (1 with a higher priority, 599 submitted earlier)" in text
    assert urgent in text
    assert "1 is full" in text
    instance("cancel", "--all")


def test_a_reservation_and_then_no_scheduler(instance):
    running(instance, "-n3", "-t30m")
    wide, small = instance("submit", "-n4", "-t5m", "true"), instance("submit", "-t2h", "true")
    while "Estimated start" not in (text := instance("job", "why", wide)):
        pass
    assert re.search(r"Estimated start: .* \(in (29|30)m\)$", text)
    assert causes(instance, small) == ["ahead", "reservation"]
    instance("module", "remove", "sched")
    assert causes(instance, small) == ["ahead", "scheduler"]
    assert "no scheduler is running" in instance("job", "why", small)


def test_the_cap_of_a_sweep(instance):
    cap = '--setattr=max-running={"limit":1,"group":"g"}'
    first = running(instance, cap)
    text = instance("job", "why", instance("submit", cap, "true"))
    assert f"--max-running=1 allows\n      {first} (sleep) is running" in text


def test_jobs_that_do_not_wait(instance):
    assert re.search(
        r"is running on node0, .* with \d+m left$", instance("job", "why", running(instance, "-t30m"))
    )
    first = instance("submit", "--setattr=retry=1", "sh", "-c", "exit 3")
    instance("job", "wait-event", first, "clean")
    second = re.search(r"id=(\d+)", instance("job", "wait-event", first, "retry"))[1]
    instance("job", "wait-event", second, "clean")
    old, new = instance("job", "why", first).splitlines()
    assert old.endswith(f"Exit 3, and was retried as {new.split()[0]}")
    assert "(sh, attempt 2) ended" in new
    assert instance.refused("job", "why", "5") == "flux-job: 5: unknown job id"


def test_a_job_in_its_prolog(start):
    instance = start("--cluster=node/core", '--conf=job-manager.prolog.command=["sleep","600"]')
    job = instance("submit", "true")
    instance("job", "wait-event", job, "prolog-start")
    assert "waits for the prolog" in instance("job", "why", job)
