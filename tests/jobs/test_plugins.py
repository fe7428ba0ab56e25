import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from jobs.wire import event_names, jobspec, listed, lookup, signed, submit, summary, sweep

from pureflux.jobs.plugins.fairshare import FairShare
from pureflux.protocol import jobs

FAULTY = """
from pureflux.plugin import Plugin, Refused

class Faulty(Plugin):
    def amend(self, request):
        return {"attributes.system.duration": "long"} if "bad-amendment" in str(request.jobspec) else None

    def validate(self, request):
        program = request.jobspec["tasks"][0]["command"][0]
        if program == "refuse":
            raise Refused("not today")
        if program == "crash":
            raise SystemExit(3)

    def job_added(self, job):
        self.instance.set_debug_flag(job)
        assert job.name != "added"

    def priority(self, job):
        return {"zero": 0, "raises": None}.get(job.name, 7) if job.name != "raises" else 1 // 0

    def job_ended(self, job):
        raise ValueError("too late to matter")
"""


def loading(name):
    return f'--conf={{"job-manager": {{"plugins": [{name}]}}}}'


def test_a_plugin_that_raises_fails_that_job_alone(start, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    client = start(loading('{"load": "faulty.py"}')).connect()
    names = ["fine", "refuse", "crash", "bad-amendment", "added", "zero", "raises", "fine"]
    results = sweep(client, [[name] for name in names])
    assert results[1:3] == ["not today", "the plugin faulty.py failed: SystemExit(3)"]
    assert "attributes.system.duration" in results[3]
    client.perform("job-manager.drain")
    jobs_run = [summary(client, jobid) for jobid in results if isinstance(jobid, int)]
    assert [job.get("exception_type") for job in jobs_run] == [None, "plugin", "plugin", "plugin", None]
    assert (jobs_run[0]["priority"], "ZeroDivisionError" in jobs_run[3]["exception_note"]) == (7, True)
    assert {"set-flags", "debug.start-request"} <= set(event_names(client, results[0]))


def test_the_manuals_plugin_works_and_is_found_by_its_entry_point(start, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    (tmp_path / "site_rules.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    (info := tmp_path / "site_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: site-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pureflux.plugins]\nrules = site_rules:SiteRules\n")
    client = start(env={"PYTHONPATH": str(tmp_path)}).connect()
    reply = client.call("job-ingest.submit", jobs.Submit(signed(jobspec()), 16, 0), jobs.Submitted)
    assert reply.warnings == ["no time limit was given, so the job gets an hour"]
    assert lookup(client, reply.id, "jobspec")["attributes"]["system"]["duration"] == 3600
    with pytest.raises(OSError, match="a week"):
        submit(client, jobspec(duration=1e7))
    waiting = submit(client, jobspec(duration=60, depends=[f"file:{tmp_path}/ready"]))
    assert listed(client, "dependencies", max_entries=1) == [[f"file={tmp_path}/ready"]]
    with pytest.raises(OSError, match="jobs still wait on the scheme file"):
        client.perform("config.load", {"job-manager": {"plugins": [{"remove": "rul*"}]}})
    (tmp_path / "ready").touch()
    assert "alloc" in event_names(client, waiting)
    assert summary(client, waiting)["priority"] == 116


def test_fair_share_puts_a_light_user_ahead_until_usage_has_decayed():
    now, timers, saved, reprioritized = [1000.0], [], {}, []
    instance = SimpleNamespace(
        saved=lambda: saved,
        save=saved.__setitem__,
        call_at=lambda when, callback: timers.append(callback),
        reprioritize=lambda: reprioritized.append(now[0]),
    )
    heavy, light = (SimpleNamespace(id=userid, userid=userid, urgency=16, ncores=8) for userid in (1, 2))

    def run(plugin, job, seconds):
        plugin.job_started(job)
        now[0] += seconds
        plugin.job_ended(job)
        timers.pop()()

    plugin = FairShare(instance, {"half-life": "1h"}, lambda: now[0])
    assert plugin.priority(heavy) == plugin.priority(light)
    run(plugin, heavy, 3600)
    assert dict(saved["usage"]["users"])[1] == pytest.approx(8 * 3600 * 0.5 / 0.693, rel=0.001)
    run(plugin, light, 600)
    assert plugin.priority(light) > plugin.priority(heavy)
    assert len(reprioritized) == 2

    now[0] += 10 * 3600
    restarted = FairShare(instance, {"half-life": "1h"}, lambda: now[0])
    assert restarted.priority(light) > restarted.priority(heavy)
    run(restarted, light, 600)
    assert restarted.priority(light) < restarted.priority(heavy)


def test_fair_share_is_loaded_by_name(start):
    client = start(loading('{"load": "fairshare", "conf": {"half-life": "1d"}}')).connect()
    client.perform("job-manager.queue-start", jobs.QueueStart(start=False, all=False))
    assert summary(client, submit(client, jobspec()))["priority"] == 100 * 32 + 16
