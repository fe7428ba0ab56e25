"""Named queues, and changing their configuration while the instance runs."""

import json

import pytest

SITE = """
[resource]
noverify = true
[policy]
jobspec.defaults.system = {queue = "batch", duration = "1h"}
limits = {duration = "8h", job-size.max.ncores = 6}
[queues.batch]
requires = ["^fast"]
policy.limits.job-size.min.ncores = 1
[queues.debug]
requires = ["fast"]
policy.limits = {duration = "30m", job-size.max.ncores = -1}
policy.jobspec.defaults.system.duration = "90s"
"""
OPTIONS = ("--cluster=[node=2/core=4;node{fast}/core=4]", "-c", "site.toml", "-Sstatedir=state")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    return tmp_path / "site.toml"


@pytest.fixture
def site(start, file):
    return start(*OPTIONS)


def test_list_shows_each_queue_with_its_own_limits_and_nodes(site):
    site("submit", "--wait-event=start", "-qdebug", "sleep", "600")
    site("queue", "disable", "debug")
    assert site("queue", "list").splitlines() == [
        "QUEUE    EN ST TDEFAULT   TLIMIT     NNODES     NCORES      NGPUS",
        "batch*    ✔  ✔       1h       8h        0-2        1-6        0-0",
        "debug     ✗  ✔     1.5m      30m        0-1        0-4        0-0",
    ]
    fields = "{submission} {limits.range.ncores} {resources.free.ncores} {resources.allocated.nnodes}"
    assert site("queue", "list", "-q", "debug", "-no", fields) == "disabled 0-inf 3 1"
    assert "did you mean 'debug'" in site.refused("queue", "list", "-q", "debgu")
    assert site("jobs", "--stats-only", "-qdebug").startswith("1 running")
    assert site("jobs", "-nq", "batch") == ""
    assert site("jobs").split()[1] == "QUEUE"


def test_queues_are_switched_and_waited_for_one_at_a_time(site):
    assert "--all" in site.refused("queue", "stop")
    assert site("queue", "stop", "debug", "-m", "later") == "debug: Scheduling is stopped: later"
    id = site("submit", "-qdebug", "true")
    site("queue", "drain", "batch")
    assert site.refused("queue", "drain", "-t10ms", "debug") == "flux-queue: drain: timeout"
    assert (site("queue", "idle", "-q", "debug"), site("queue", "idle", "batch")) == ("1 jobs", "0 jobs")
    site("update", id, "queue=batch")
    site("queue", "drain")
    assert site("jobs", "-no", "{queue} {result} {nodelist}", id) == "batch COMPLETED node0"


def test_switches_outlast_a_killed_broker_unless_told_not_to(site, start):
    site("queue", "disable", "--all", "-m", "full")
    site("queue", "enable", "batch")
    site("queue", "disable", "--nocheckpoint", "batch")
    site.process.kill()
    site.process.wait()
    again = start(*OPTIONS)
    assert again("queue", "list", "-no", "{queue} {submission}") == "batch enabled\ndebug disabled"
    assert "disabled: full" in again.refused("submit", "-qdebug", "true")


def test_a_reload_takes_effect_whole_or_not_at_all(site, file):
    before = site("config", "get")
    site("submit", "--urgency=0", "-qdebug", "true")
    for text, complaint in [
        (SITE + "policy.limit.duration = 1", "site.toml: queues.debug.policy: unknown key 'limit'; did you"),
        (SITE.replace("noverify = true", ""), "[resource] cannot change"),
        (SITE.replace("queues.debug", "queues.other"), "debug cannot be removed"),
    ]:
        file.write_text(text.replace("8h", "9h"))
        assert complaint in site.refused("config", "reload")
        assert site("config", "get") == before
    file.write_text(SITE + "[queues.new]")
    site("config", "reload")
    assert site("run", "-qnew", "echo", "hello") == "hello"


def test_config_set_unset_and_load(site):
    site("config", "set", "policy.limits.duration", "7200")
    assert site("config", "get", "--type=fsd-integer", "policy.limits.duration") == "7200"
    assert "exceeds policy limit of 2h" in site.refused("submit", "-t3h", "true")
    site("config", "unset", "policy.limits.duration")
    assert site("config", "get", "-d", "none", "policy.limits.duration") == "none"
    assert "is not set" in site.refused("config", "get", "policy.limits.duration")
    assert "requested type" in site.refused("config", "get", "-t", "integer", "policy")
    assert "not a table" in site.refused("config", "set", "resource.noverify.x", "1")
    site("config", "set", "queues.debug.requires", '["^fast"]')
    assert site("config", "get", "queues.debug.requires") == '["^fast"]'
    site("config", "load", input="\ufeff[queues.only]\r\n")
    assert json.loads(site("config", "get")) == {"resource": {"noverify": True}, "queues": {"only": {}}}


def test_naming_queues_does_not_release_the_jobs_of_the_stopped_one(instance):
    instance("queue", "stop")
    instance("submit", "true")
    assert "start it first" in instance.refused("config", "load", input="[queues.named]")
    assert instance("jobs", "-no", "{state}") == "SCHED"
